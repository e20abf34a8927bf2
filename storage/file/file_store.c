/*
 * The store that is a directory, with one file for each object.
 *
 * An object must appear whole or not at all, and never replace another by accident. So it is written as a
 * staged file, synced, and then linked into place, which fails if the name exists. The directory may be on
 * NFS or SMB, or on a volume that is unmounted while we run.
 */
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/staged.h"
#include "base/task.h"
#include "storage/file/folder.h"

/* The times of files come from a clock that ticks, and a reading takes a round trip to the file server. */
#define CLOCK_RESOLUTION (MICROS_PER_SECOND / 20)

typedef struct {
    multipart base;
    char *path;
    size_t piece_size;
    staged_file file;
} file_upload;

/* Keeps what root writes readable by the archive's owner, who runs the hooks. */
static err *hand_to_owner(store *s, int fd, const char *name)
{
    struct stat root;
    if (geteuid() != 0 || stat(((file_store *)s)->root, &root) != 0 || root.st_uid == 0)
        return NULL;
    return fchown(fd, root.st_uid, root.st_gid) != 0 ? err_errno("change the owner of \"%s\"", name) : NULL;
}

/* Syncs each level even if it exists, since whoever made it may not have got that far. */
static err *ensure_directory(store *s, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    bool is_root = strlen(path) <= strlen(((file_store *)s)->root);
    TRY(is_root ? folder_require_parent(s) : ensure_directory(s, parent));
    if (file_exists(path))
        return is_root ? NULL : dir_sync(parent);
    TRY(dir_create_all(path));
    AUTO_CLOSE int fd = -1;
    TRY(file_open(path, O_RDONLY | O_DIRECTORY, &fd));
    return hand_to_owner(s, fd, path);
}

static err *check_still_there(store *s)
{
    const char *key = s->required_key;
    AUTO_FREE char *path = key ? folder_path_of(s, key) : NULL;
    if (!path || file_exists(path))
        return NULL;
    return err_hint(err_as(ERR_SYSTEM, err_errno("the archive has vanished: examine \"%s\"", path)),
                    "if its disk is not mounted, mount it");
}

static err *stage(store *s, const char *key, staged_file *file)
{
    AUTO_FREE char *path = folder_path_of(s, key);
    AUTO_FREE char *directory = path_parent(path);
    TRY(folder_check_may_change(s, key));
    TRY(cancel_check());
    TRY(check_still_there(s));
    TRY(ensure_directory(s, directory));
    TRY(staged_open(directory, file));
    return hand_to_owner(s, file->fd, path);
}

static err *write_buffers(int fd, const char *path, const struct iovec *buffers, size_t count, uint64_t start)
{
    uint64_t offset = start;
    for (size_t i = 0; i < count; offset += buffers[i++].iov_len)
        TRY(file_write_at(fd, path, buffers[i].iov_base, buffers[i].iov_len, offset));
    sync_file_range(fd, (off_t)start, (off_t)(offset - start), SYNC_FILE_RANGE_WRITE);
    return NULL;
}

static err *publish(staged_file *file, const char *path, bool overwrite)
{
    err *e = staged_commit(file, path, STAGED_DURABLE | (overwrite ? STAGED_REPLACE : 0));
    if (!err_is(e, ERR_CONFLICT))
        return e;
    /* The other writer may have died between linking and syncing. */
    AUTO_FREE char *directory = path_parent(path);
    return err_first(dir_sync(directory), e);
}

static err *file_store_write(store *s, const char *key, const struct iovec *buffers, size_t count,
                             bool overwrite)
{
    AUTO_FREE char *path = folder_path_of(s, key);
    AUTO_STAGED staged_file file = STAGED_NONE;
    TRY(stage(s, key, &file));
    TRY(write_buffers(file.fd, path, buffers, count, 0));
    return publish(&file, path, overwrite);
}

/* No object is changed in place, so two keys can share one file. */
static err *file_store_copy(store *s, const char *from, const char *to)
{
    AUTO_FREE char *source = folder_path_of(s, from), *target = folder_path_of(s, to),
                   *directory = path_parent(target);
    AUTO_CLOSE int fd = -1;
    TRY(folder_check_may_change(s, from));
    TRY(folder_check_may_change(s, to));
    TRY(ensure_directory(s, directory));
    TRY(file_open(source, O_RDONLY, &fd));
    if (link(source, target) != 0)
        return err_errno("create \"%s\"", target);
    TRY(file_sync(fd, target));
    return dir_sync(directory);
}

static err *file_store_read(store *s, const char *key, uint64_t offset, uint64_t length, sink out,
                            uint64_t *object_size)
{
    TRY(folder_check_key(key));
    AUTO_FREE char *path = folder_path_of(s, key);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        err *e = err_errno("open it");
        return err_first(folder_require_parent(s), e);
    }
    struct stat status;
    if (fstat(fd, &status) != 0)
        return err_errno("examine it");
    *object_size = (uint64_t)status.st_size;
    return file_stream(fd, path, offset, length, out);
}

static err *file_store_exists(store *s, const char *key, bool *exists)
{
    TRY(folder_check_key(key));
    AUTO_FREE char *path = folder_path_of(s, key);
    *exists = file_exists(path);
    return *exists || errno == ENOENT ? NULL : err_errno("examine it");
}

static void upload_free(multipart *m)
{
    file_upload *upload = (file_upload *)m;
    staged_close(&upload->file);
    free(upload->path);
    free(upload);
}

static err *upload_begin(store *s, const char *key, size_t piece_size, multipart **out)
{
    file_upload *upload = NEW(file_upload);
    *upload = (file_upload){.path = folder_path_of(s, key), .piece_size = piece_size, .file = STAGED_NONE};
    err *e = stage(s, key, &upload->file);
    if (e)
        upload_free(&upload->base);
    else
        *out = &upload->base;
    return e;
}

static err *upload_send(multipart *m, unsigned number, const struct iovec *buffers, size_t count)
{
    file_upload *upload = (file_upload *)m;
    return write_buffers(upload->file.fd, upload->path, buffers, count,
                         (uint64_t)number * upload->piece_size);
}

static err *upload_commit(multipart *m, unsigned piece_count)
{
    (void)piece_count;
    file_upload *upload = (file_upload *)m;
    return publish(&upload->file, upload->path, m->replaces);
}

static err *upload_abort(multipart *m)
{
    staged_close(&((file_upload *)m)->file);
    return NULL;
}

static err *remove_object(store *s, const char *key)
{
    AUTO_FREE char *path = folder_path_of(s, key);
    TRY(folder_check_may_change(s, key));
    return unlink(path) == 0 ? NULL : err_ignore(ERR_NOT_FOUND, err_errno("remove \"%s\"", path));
}

/* Neighbouring keys of one folder share a sync. */
static err *file_store_remove(store *s, const strings *keys)
{
    VEC_EACH (key, keys) {
        TRY(cancel_check());
        TRY(remove_object(s, *key));
        if (key < VEC_LAST(keys) && folder_is_shared(key[0], key[1]))
            continue;
        AUTO_FREE char *path = folder_path_of(s, *key);
        AUTO_FREE char *directory = path_parent(path);
        TRY(err_ignore(ERR_NOT_FOUND, dir_sync(directory)));
    }
    return NULL;
}

/* Unfinished files have a name only on file systems that have no nameless ones. */
static err *file_store_abort_uploads(store *s, const char *prefix)
{
    /* A staged file's name does not tell its key, so for a single object its large folder is not searched. */
    AUTO_FREE char *path = folder_path_of(s, prefix);
    struct stat status;
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
        return NULL;
    AUTO_LISTING store_listing staged = {0};
    TRY(folder_list_staged(s, prefix, &staged));
    VEC_EACH (file, &staged)
        TRY(file_store_remove(s, &(strings){&file->key, 1}));
    return NULL;
}

/* A file server gives a new file the time of its own clock. */
static store_clock file_store_read_clock(store *s)
{
    AUTO_STAGED staged_file file = STAGED_NONE;
    struct stat status;
    store_clock reading = {.resolution = CLOCK_RESOLUTION};
    instant before = clock_now();
    reading.is_known =
        err_succeeded(staged_open(((file_store *)s)->root, &file)) && fstat(file.fd, &status) == 0;
    if (reading.is_known) {
        instant made = status.st_mtim.tv_sec * MICROS_PER_SECOND + status.st_mtim.tv_nsec / 1000;
        bool agrees = made >= before - CLOCK_RESOLUTION && made <= clock_now() + CLOCK_RESOLUTION;
        reading.offset = agrees ? 0 : made - before;
    }
    return reading;
}

/* An NFS client remembers which names are absent, until opening their directory shows that it has changed. */
static void file_store_forget_cached(store *s, const char *key)
{
    for (const char *end = key; end; end = strchr(end + 1, '/')) {
        AUTO_FREE char *folder = str_format("%s/%.*s", ((file_store *)s)->root, (int)(end - key), key);
        int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        file_close(&fd);
    }
}

static int remove_if_empty(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)place;
    if (kind == FTW_DP)
        rmdir(path);
    return 0;
}

static void file_store_prune_folder(store *s, const char *folder)
{
    AUTO_FREE char *path = folder_path_of(s, folder);
    AUTO_FREE char *inside = str_format("%s/", folder);
    if (err_succeeded(folder_check_may_change(s, inside)))
        nftw(path, remove_if_empty, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static void file_store_close(store *s)
{
    free(((file_store *)s)->root);
    free(s);
}

static const store_ops operations = {
    .read = file_store_read,
    .exists = file_store_exists,
    .write = file_store_write,
    .copy = file_store_copy,
    .multipart_begin = upload_begin,
    .multipart_send = upload_send,
    .multipart_commit = upload_commit,
    .multipart_abort = upload_abort,
    .multipart_free = upload_free,
    .abort_uploads = file_store_abort_uploads,
    .list = folder_list,
    .remove = file_store_remove,
    .read_clock = file_store_read_clock,
    .forget_cached = file_store_forget_cached,
    .prune_folder = file_store_prune_folder,
    .close = file_store_close,
};

err *file_store_open(const store_config *config, store **out)
{
    file_store *s = NEW(file_store);
    s->root = path_absolute(config->location);
    s->base.ops = &operations;
    s->base.abilities =
        (store_abilities){.is_directory = true, .smallest_piece = 5 * MIB, .most_pieces = 10000};
    s->base.identity = str_copy(s->root);
    s->base.conditional_writes_trusted = true;
    *out = &s->base;
    return NULL;
}
