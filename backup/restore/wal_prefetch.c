#include "backup/restore/wal_prefetch.h"

#include "base/file.h"
#include "base/log.h"
#include "base/staged.h"
#include "wal/fetch.h"

/* The default of max_wal_size, so pg_wal is sized for it. The hooks' worker takes over from there. */
#define PREFETCH_BYTES GIB
#define PREFETCH_THREADS 4

typedef struct {
    const wal_path *path;
    lsn first;
    char *folder;
} prefetcher;

typedef struct {
    file_writer file;
    wal_reader *reader;
} tee;

static err *note_limits(void *limits, const wal_record *record)
{
    server_limits changed;
    if (wal_record_changes_limits(record, &changed))
        limits_raise(limits, &changed);
    return NULL;
}

static err *write_and_read(void *context, const void *data, size_t length)
{
    tee *t = context;
    TRY(sink_write(file_writer_sink(&t->file), data, length));
    return sink_write(wal_reader_sink(t->reader), data, length);
}

static err *fetch_segment(void *context, size_t index, void *limits)
{
    const prefetcher *p = context;
    uint32_t size = p->path->tree->segment_size;
    lsn start = p->first + index * size;
    segment_source source = timeline_segment_source(p->path->tree, p->path->history, start);
    /* One that stands in for another is wal-fetch's to decide on, when the server asks. */
    if (source.usable_until != start + size)
        return NULL;
    AUTO_FREE char *path = path_join(p->folder, segment_name(source.timeline, start, size).text);
    staged_file file;
    TRY(staged_open(p->folder, &file));
    tee t = {{.fd = file.fd, .name = path},
             wal_reader_new(&(wal_visitor){note_limits, (server_limits *)limits + index, KIB})};
    err *e = replay_segment(p->path->archive, source, start, size, (sink){write_and_read, &t});
    if (!e)
        e = staged_commit(&file, path, STAGED_REPLACE | STAGED_DURABLE);
    wal_reader_free(t.reader);
    staged_close(&file);
    return e;
}

err *wal_prefetch(const wal_path *path, lsn from, lsn until, const char *data_directory, uint64_t room,
                  server_limits *limits)
{
    uint32_t size = path->tree->segment_size;
    AUTO_FREE char *folder = str_format("%s/pg_wal/" PREFETCHED_FOLDER, data_directory);
    prefetcher p = {path, segment_start(from, size), folder};
    size_t count = MIN(divide_up(until - p.first, size), MIN(PREFETCH_BYTES, room) / size);
    AUTO_FREE server_limits *seen = mem_zeroed(count, sizeof(server_limits));
    err *e = count > 0 ? dir_create_all(folder) : NULL;
    if (!e)
        e = run_for_each(PREFETCH_THREADS, seen, count, fetch_segment, &p);
    for (size_t i = 0; i < count; i++)
        limits_raise(limits, &seen[i]);
    if (err_is(e, ERR_CANCELLED))
        return e;
    log_and_free(LOG_WARNING, err_wrap(e, "fetch WAL ahead"));
    return NULL;
}
