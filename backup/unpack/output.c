#include "backup/unpack/output.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/direct.h"
#include "base/machine.h"

/* File systems commit many waiting fsyncs together. As many batches may wait, which bounds the open files. */
#define SYNC_THREADS 16
/* Waking a thread costs more than writing a small file, so those are handed over together. */
#define LARGEST_BATCH 32
/* Starting write-back early leaves little for the last fsync. Small files are synced soon anyway. */
#define SMALLEST_EARLY_WRITE_BACK (256 * KIB)
/*
 * A direct write waits for the disk, which pays only for large files. Small ones, like catalogs, stay cached.
 */
#define SMALLEST_DIRECT_FILE (4 * MIB)

struct output_set {
    task_group *group;
    pool *syncers;
    size_t batch_size;
    atomic_size_t unreleased; /* the last release hands over what is left */

    pthread_mutex_t lock; /* guards all below */
    output *batch;
    size_t batched;
};

struct output {
    output_set *set;
    char *path;
    uint64_t size;
    mode_t mode;
    unsigned flags;
    atomic_size_t holders;
    /* The kernel lets one thread at a time write through the cache, and the others would spin there. */
    pthread_mutex_t lock;
    int fd;       /* under `lock` */
    bool direct;  /* likewise */
    output *next; /* in its batch */
};

output_set *output_set_new(task_group *group)
{
    uint64_t share = machine_raise_file_limit() / 16;
    output_set *set = NEW(output_set);
    unsigned threads = (unsigned)CLAMP(share, 1, SYNC_THREADS);
    *set = (output_set){group, pool_new(threads, threads), CLAMP(share / SYNC_THREADS, 1, LARGEST_BATCH),
                        .lock = PTHREAD_MUTEX_INITIALIZER};
    return set;
}

void output_set_free(output_set *set)
{
    pool_free(set->syncers);
    free(set);
}

output *output_new(output_set *set, const char *path, uint64_t size, uint32_t mode, unsigned flags)
{
    output *file = NEW(output);
    *file = (output){set, str_copy(path), size, mode | 0600, flags, 1, PTHREAD_MUTEX_INITIALIZER, -1};
    set->unreleased++;
    return file;
}

const char *output_path(const output *file)
{
    return file->path;
}

/* A failure is ignored, since a lack of space shows again when writing. */
static bool reserve_space(const output *file)
{
    return direct_suits(file->fd) && fallocate(file->fd, 0, 0, (off_t)file->size) == 0;
}

static err *ensure_open(output *file)
{
    if (file->fd >= 0)
        return NULL;
    file->fd = open(file->path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, file->mode);
    if (file->fd < 0)
        return err_errno("create \"%s\"", file->path);
    if (file->flags & OUTPUT_SCATTERED)
        reserve_space(file);
    /* Without reserved space, the kernel would serialise direct writes too. */
    else if ((file->flags & OUTPUT_BULK) && file->size >= SMALLEST_DIRECT_FILE &&
             file->size % DIRECT_UNIT == 0)
        file->direct = reserve_space(file) && fcntl(file->fd, F_SETFL, O_DIRECT) == 0;
    return NULL;
}

err *output_write(output *file, const void *data, size_t length, uint64_t offset)
{
    pthread_mutex_lock(&file->lock);
    err *e = ensure_open(file);
    int fd = file->fd;
    bool direct = file->direct;
    if (!e && !direct)
        e = file_write_at(fd, file->path, data, length, offset);
    pthread_mutex_unlock(&file->lock);
    if (!e && direct)
        return direct_write_at(fd, file->path, data, length, offset);
    if (!e && length >= SMALLEST_EARLY_WRITE_BACK)
        sync_file_range(fd, (off_t)offset, (off_t)length, SYNC_FILE_RANGE_WRITE);
    return e;
}

void output_hold(output *file)
{
    file->holders++;
}

static err *finish(output *file)
{
    struct stat status;
    TRY(cancel_check());
    TRY(ensure_open(file));
    int fd = file->fd;
    if (((file->flags & OUTPUT_HOLLOW) && ftruncate(fd, 0) != 0) || fstat(fd, &status) != 0 ||
        ((uint64_t)status.st_size != file->size && ftruncate(fd, (off_t)file->size) != 0) ||
        ((status.st_mode & 0777) != file->mode && fchmod(fd, file->mode) != 0))
        return err_errno("finish \"%s\"", file->path);
    TRY(file_sync(fd, file->path));
    file->fd = -1;
    return close(fd) != 0 && errno != EINTR ? err_errno("close \"%s\"", file->path) : NULL;
}

static err *finish_batch(void *task)
{
    for (output *file = task, *next = NULL; file; file = next) {
        next = file->next;
        group_fail(file->set->group, finish(file));
        file_close(&file->fd);
        free(file->path);
        free(file);
    }
    return NULL;
}

void output_release(output *file)
{
    if (--file->holders > 0)
        return;
    output_set *set = file->set;
    pthread_mutex_lock(&set->lock);
    file->next = set->batch;
    set->batch = file;
    set->batched++;
    /* Waiting for room under the lock keeps only one full batch open outside the pool. */
    if (--set->unreleased == 0 || set->batched == set->batch_size ||
        file->size >= SMALLEST_EARLY_WRITE_BACK) {
        pool_submit(set->syncers, set->group, finish_batch, file);
        set->batch = NULL;
        set->batched = 0;
    }
    pthread_mutex_unlock(&set->lock);
}
