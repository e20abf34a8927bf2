#include "recovery/clone/wal_files.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/staged.h"
#include "wal/hooks/tablespace_guard.h"

static char *done_path(const wal_files *files, const char *name)
{
    return str_format("%s/archive_status/%s.done", files->directory, name);
}

/* Archiving these is the source's business. */
static err *mark_done(const wal_files *files, const char *name)
{
    AUTO_FREE char *path = done_path(files, name);
    AUTO_CLOSE int fd = -1;
    return file_open(path, O_WRONLY | O_CREAT, &fd);
}

static err *begin_segment(wal_files *files, const char *name)
{
    AUTO_FREE char *path = path_join(files->directory, name);
    TRY(file_open(path, O_WRONLY | O_CREAT | O_TRUNC, &files->fd));
    strings_add(&files->segments, str_copy(name));
    if (fallocate(files->fd, 0, 0, files->segment_size) != 0 &&
        ftruncate(files->fd, files->segment_size) != 0)
        return err_errno("extend \"%s\"", path);
    return NULL;
}

static err *write_wal(void *context, timeline_id timeline, lsn position, const void *data, size_t length)
{
    wal_files *files = context;
    label name = segment_name(timeline, position, files->segment_size);
    uint64_t offset = position % files->segment_size;
    if (files->fd < 0)
        TRY(begin_segment(files, name.text));
    TRY(file_write_at(files->fd, name.text, data, length, offset));
    if (offset + length < files->segment_size)
        return NULL;
    TRY(file_sync(files->fd, name.text));
    file_close(&files->fd);
    return mark_done(files, name.text);
}

static err *write_history(void *context, timeline_id timeline, const buf *content)
{
    const wal_files *files = context;
    AUTO_FREE char *path = path_join(files->directory, history_name(timeline).text);
    TRY(file_replace(path, content->data, content->length));
    return mark_done(files, history_name(timeline).text);
}

static err *remove_last(wal_files *files)
{
    AUTO_FREE char *name = files->segments.items[--files->segments.count];
    AUTO_FREE char *path = path_join(files->directory, name);
    AUTO_FREE char *done = done_path(files, name);
    file_close(&files->fd);
    return err_first(path_remove_all(path), path_remove_all(done));
}

/* The next timeline's first segment repeats what its parent had up to the fork. */
static err *end_timeline(void *context, timeline_id timeline, lsn fork)
{
    (void)timeline;
    wal_files *files = context;
    for (wal_name last;
         files->segments.count > 0 && wal_name_parse(*VEC_LAST(&files->segments), &last) &&
         wal_name_start(&last, files->segment_size) >= segment_start(fork, files->segment_size);)
        TRY(remove_last(files));
    return NULL;
}

wal_consumer wal_files_begin(wal_files *files, const char *data_directory, uint32_t segment_size)
{
    *files =
        (wal_files){.directory = path_join(data_directory, "pg_wal"), .segment_size = segment_size, .fd = -1};
    return (wal_consumer){write_wal, write_history, end_timeline, files};
}

err *wal_files_end(wal_files *files)
{
    AUTO_FREE char *statuses = path_join(files->directory, "archive_status");
    if (files->fd >= 0)
        TRY(file_sync(files->fd, *VEC_LAST(&files->segments)));
    file_close(&files->fd);
    TRY(dir_sync(statuses));
    return dir_sync(files->directory);
}

err *wal_files_guard_tablespaces(const wal_files *files)
{
    /* The guard is made for wal-fetch, and expects the path to which recovery fetches a segment. */
    AUTO_FREE char *fetched = path_join(files->directory, "RECOVERYXLOG");
    VEC_EACH (name, &files->segments) {
        AUTO_FREE char *path = path_join(files->directory, *name);
        AUTO_CLOSE int fd = -1;
        TRY(cancel_check());
        TRY(file_open(path, O_RDWR, &fd));
        TRY(tablespace_guard(fd, *name, fetched, &(guard_reading){0}));
        TRY(file_sync(fd, path));
    }
    return NULL;
}

void wal_files_discard(wal_files *files)
{
    while (files->segments.count > 0)
        err_free(remove_last(files));
}

void wal_files_free(wal_files *files)
{
    if (!files->directory)
        return;
    file_close(&files->fd);
    strings_free(&files->segments);
    str_replace(&files->directory, NULL);
}
