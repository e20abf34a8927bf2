#include "backup/unpack/unpack_tars.h"

#include <string.h>

#include "backup/unpack/output.h"
#include "base/file.h"

typedef struct {
    const tar_unpack_job *job;
    output_set *outputs;

    pthread_mutex_t lock; /* guards the rest, and placing */
    json_t *directories;  /* a set of those placed */
    json_t *left_out;     /* a set of the files that were given no place */
    unpack_totals *totals;
} unpacker;

/* Unlike `path_parent`, gives "" for the data directory. */
static char *directory_of(const char *path)
{
    return strchr(path, '/') ? path_parent(path) : str_copy("");
}

/* A part need not hold the directories of its files. They get their mode from the first that is met. */
static err *ensure_directory(unpacker *u, const char *path, uint32_t mode)
{
    if (json_object_get(u->directories, path))
        return NULL;
    AUTO_FREE char *parent = directory_of(path);
    TRY(*path ? ensure_directory(u, parent, mode) : NULL);
    AUTO_FREE char *unused = NULL;
    json_object_set_new_nocheck(u->directories, path, json_true());
    return u->job->place(u->job->context, &(index_entry){(char *)path, ENTRY_DIRECTORY, mode}, &unused);
}

static err *make_directory(void *context, const char *path, uint32_t mode)
{
    unpacker *u = context;
    pthread_mutex_lock(&u->lock);
    err *e = ensure_directory(u, path, mode);
    pthread_mutex_unlock(&u->lock);
    return e;
}

static err *place_file(unpacker *u, const streamed_file *file, char **path)
{
    AUTO_FREE char *parent = directory_of(file->path);
    TRY(ensure_directory(u, parent, file->mode & 040 ? 0750 : 0700));
    if (file->is_increment) {
        *path = json_object_get(u->left_out, file->path) ? NULL : path_join(u->job->root, file->path);
        return NULL;
    }
    TRY(u->job->place(u->job->context,
                      &(index_entry){(char *)file->path, ENTRY_WHOLE, file->mode, file->size}, path));
    if (!*path)
        json_object_set_new_nocheck(u->left_out, file->path, json_true());
    return NULL;
}

static err *open_file(void *context, const streamed_file *file, void **handle)
{
    unpacker *u = context;
    AUTO_FREE char *path = NULL;
    bool wanted = selection_wants(u->job->skipped, file->path);
    pthread_mutex_lock(&u->lock);
    err *e = place_file(u, file, &path);
    if (path && wanted && file->is_newest) {
        u->totals->files++;
        u->totals->bytes += file->size;
    }
    pthread_mutex_unlock(&u->lock);
    if (e || !path)
        return e;
    output *out = output_new(u->outputs, path, file->size, file->mode, wanted ? 0 : OUTPUT_HOLLOW);
    if (wanted)
        *handle = out;
    else
        output_release(out);
    return NULL;
}

static err *write_pages(void *out, uint64_t offset, const uint8_t *bytes, size_t length)
{
    return output_write(out, bytes, length, offset);
}

static void close_file(void *out)
{
    output_release(out);
}

/* Each file has its size before the next member touches it. */
static err *apply_member(unpacker *u, tar_backup *member, progress *bar)
{
    task_group group;
    group_begin(&group);
    u->outputs = output_set_new(&group);
    err *e = group_end(
        &group,
        tar_backup_read(member, &(file_visitor){make_directory, open_file, write_pages, close_file, u}, bar));
    output_set_free(u->outputs);
    return e;
}

err *unpack_tars(const tar_unpack_job *job, unpack_totals *totals)
{
    *totals = (unpack_totals){.downloaded = tar_chain_stored_size(job->chain)};
    unpacker u = {job, .lock = PTHREAD_MUTEX_INITIALIZER, .directories = json_object(),
                  .left_out = json_object(), .totals = totals};
    progress *bar = progress_start("restoring", totals->downloaded);
    err *e = NULL;
    for (size_t i = job->chain->members.count; i-- > 0 && !e;)
        e = apply_member(&u, &job->chain->members.items[i], bar);
    progress_end(bar);
    /* WAL-G leaves out a pg_wal that was a link. */
    if (!e)
        e = ensure_directory(&u, "pg_wal/archive_status", 0700);
    json_decref(u.directories);
    json_decref(u.left_out);
    return e;
}
