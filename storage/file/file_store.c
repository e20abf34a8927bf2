/* The store that is a directory: one file per object, synced and then linked into place. */
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/staged.h"
#include "base/task.h"
#include "base/text.h"
#include "storage/store_impl.h"

typedef struct {
    store base;
    char *root;
} file_store;

typedef struct {
    multipart base;
    char *path;
    size_t part_size;
    staged_file file;
} file_upload;

static char *path_of(store *s, const char *key)
{
    return path_join(((file_store *)s)->root, key);
}

/* Keys are made of names found in the archive or copied from a bucket, where ".." is a name like any other.
 */
static err *check_key(const char *key)
{
    return path_climbs(key) ? err_new(ERR_CORRUPT, "the key \"%s\" leads out of the archive", key) : NULL;
}

/*
 * The root is created by the first write, but only in a parent that exists: a missing parent more likely
 * means that a volume is not mounted.
 */
static err *require_parent_of_root(store *s)
{
    AUTO_FREE char *parent = path_parent(((file_store *)s)->root);
    if (file_exists(parent))
        return NULL;
    return err_hint(err_as(ERR_INVALID, err_errno("directory \"%s\"", parent)),
                    "check the archive's path, and that its volume is mounted");
}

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
    TRY(is_root ? require_parent_of_root(s) : ensure_directory(s, parent));
    if (file_exists(path))
        return is_root ? NULL : dir_sync(parent);
    TRY(dir_create_all(path));
    AUTO_CLOSE int fd = -1;
    TRY(file_open(path, O_RDONLY | O_DIRECTORY, &fd));
    return hand_to_owner(s, fd, path);
}

/* A folder at the top may be a link to another volume. A link further down could be anybody's. */
static err *check_may_change(store *s, const char *key)
{
    TRY(check_key(key));
    size_t top_length = strcspn(key, "/");
    if (!key[top_length] || !strchr(key + top_length + 1, '/'))
        return NULL;
    AUTO_FREE char *top = str_format("%s/%.*s", ((file_store *)s)->root, (int)top_length, key);
    AUTO_FREE char *path = path_of(s, key);
    AUTO_FREE char *directory = path_parent(path);
    if (path_is_within(directory, top))
        return NULL;
    return err_hint(err_new(ERR_DENIED, "\"%s\" lies behind a link that leads out of the archive", path),
                    "remove the link, or put what it leads to in its place");
}

static err *stage(store *s, const char *key, staged_file *file)
{
    AUTO_FREE char *path = path_of(s, key);
    AUTO_FREE char *directory = path_parent(path);
    TRY(check_may_change(s, key));
    TRY(cancel_check());
    TRY(ensure_directory(s, directory));
    TRY(staged_open(directory, file));
    return hand_to_owner(s, file->fd, path);
}

static err *write_pieces(int fd, const char *path, const struct iovec *pieces, size_t count, uint64_t start)
{
    uint64_t offset = start;
    for (size_t i = 0; i < count; offset += pieces[i++].iov_len)
        TRY(file_write_at(fd, path, pieces[i].iov_base, pieces[i].iov_len, offset));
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

static err *file_store_write(store *s, const char *key, const struct iovec *pieces, size_t count,
                             bool overwrite)
{
    AUTO_FREE char *path = path_of(s, key);
    staged_file file = STAGED_NONE;
    err *e = stage(s, key, &file);
    if (!e)
        e = write_pieces(file.fd, path, pieces, count, 0);
    if (!e)
        e = publish(&file, path, overwrite);
    staged_close(&file);
    return e;
}

/* No object is changed in place, so two keys can share one file. */
static err *file_store_copy(store *s, const char *from, const char *to)
{
    AUTO_FREE char *source = path_of(s, from), *target = path_of(s, to), *directory = path_parent(target);
    AUTO_CLOSE int fd = -1;
    TRY(check_may_change(s, from));
    TRY(check_may_change(s, to));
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
    TRY(check_key(key));
    AUTO_FREE char *path = path_of(s, key);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        err *e = err_errno("open it");
        return err_first(require_parent_of_root(s), e);
    }
    struct stat status;
    if (fstat(fd, &status) != 0)
        return err_errno("examine it");
    *object_size = (uint64_t)status.st_size;
    return file_stream(fd, path, offset, length, out);
}

static err *file_store_exists(store *s, const char *key, bool *exists)
{
    TRY(check_key(key));
    AUTO_FREE char *path = path_of(s, key);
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

static err *upload_begin(store *s, const char *key, size_t part_size, multipart **out)
{
    file_upload *upload = NEW(file_upload);
    *upload = (file_upload){.path = path_of(s, key), .part_size = part_size, .file = STAGED_NONE};
    err *e = stage(s, key, &upload->file);
    if (e)
        upload_free(&upload->base);
    else
        *out = &upload->base;
    return e;
}

static err *upload_send(multipart *m, unsigned number, const struct iovec *pieces, size_t count)
{
    file_upload *upload = (file_upload *)m;
    return write_pieces(upload->file.fd, upload->path, pieces, count, (uint64_t)number * upload->part_size);
}

static err *upload_commit(multipart *m, unsigned part_count)
{
    (void)part_count;
    file_upload *upload = (file_upload *)m;
    return publish(&upload->file, upload->path, false);
}

static err *upload_abort(multipart *m)
{
    staged_close(&((file_upload *)m)->file);
    return NULL;
}

typedef struct {
    store *store;
    const store_query *query;
    bool staged; /* list unfinished files instead of objects */
    store_listing *out;
} walk;

static err *walk_folder(const walk *w, const char *folder);

static err *walk_entry(const walk *w, const char *key)
{
    const store_query *query = w->query;
    /* Spares a stat per file when listing the end of a large folder. */
    if (query->start_after && strcmp(key, query->start_after) < 0 &&
        !text_starts_with(query->start_after, key))
        return NULL;
    AUTO_FREE char *path = path_of(w->store, key);
    struct stat status;
    if (stat(path, &status) != 0)
        return err_ignore(ERR_NOT_FOUND, err_errno("examine \"%s\"", path));

    bool is_folder = S_ISDIR(status.st_mode);
    AUTO_FREE char *listed = str_format("%s%s", key, is_folder ? "/" : "");
    if (is_folder && !query->shallow)
        return text_equal(key, "lost+found") ? NULL : walk_folder(w, listed);
    if (text_starts_with(path_base(key), STAGED_PREFIX) != w->staged ||
        (query->start_after && strcmp(listed, query->start_after) <= 0))
        return NULL;
    instant modified = status.st_mtim.tv_sec * MICROS_PER_SECOND + status.st_mtim.tv_nsec / 1000;
    VEC_PUSH(w->out, (store_object){str_copy(listed), is_folder ? 0 : (uint64_t)status.st_size, modified});
    return NULL;
}

/* Names come in key order, except that a folder "a/" is walked before a file "a.b" and sorts after it. */
static bool has_enough_before(const walk *w, size_t first, const char *key)
{
    size_t limit = w->query->limit, before = 0;
    if (limit == 0 || w->out->count - first < limit)
        return false;
    for (size_t i = first; i < w->out->count; i++)
        before += strcmp(w->out->items[i].key, key) < 0;
    return before >= limit;
}

static err *walk_folder(const walk *w, const char *folder)
{
    AUTO_FREE char *path = path_of(w->store, folder);
    AUTO_STRINGS strings names = {0};
    TRY(err_ignore(ERR_NOT_FOUND, dir_list(path, &names)));
    size_t found_before = w->out->count;
    VEC_EACH (name, &names) {
        AUTO_FREE char *key = str_format("%s%s", folder, *name);
        if (!text_starts_with(key, w->query->prefix))
            continue;
        if (has_enough_before(w, found_before, key))
            break;
        TRY(walk_entry(w, key));
    }
    return NULL;
}

static err *walk_prefix(const walk *w)
{
    const char *prefix = w->query->prefix;
    AUTO_FREE char *folder = str_copy_n(prefix, (size_t)(path_base(prefix) - prefix));
    TRY(check_key(folder));
    TRY(require_parent_of_root(w->store));
    return walk_folder(w, folder);
}

static err *file_store_list(store *s, const store_query *query, store_listing *out)
{
    return walk_prefix(&(walk){s, query, false, out});
}

static err *remove_object(store *s, const char *key)
{
    AUTO_FREE char *path = path_of(s, key);
    TRY(check_may_change(s, key));
    return unlink(path) == 0 ? NULL : err_ignore(ERR_NOT_FOUND, err_errno("remove \"%s\"", path));
}

static bool share_folder(const char *key, const char *other)
{
    ptrdiff_t length = path_base(key) - key;
    return path_base(other) - other == length && memcmp(key, other, (size_t)length) == 0;
}

/* Neighbouring keys of one folder share a sync. */
static err *file_store_remove(store *s, const strings *keys)
{
    VEC_EACH (key, keys) {
        TRY(cancel_check());
        TRY(remove_object(s, *key));
        if (key < VEC_LAST(keys) && share_folder(key[0], key[1]))
            continue;
        AUTO_FREE char *path = path_of(s, *key);
        AUTO_FREE char *directory = path_parent(path);
        TRY(err_ignore(ERR_NOT_FOUND, dir_sync(directory)));
    }
    return NULL;
}

/* Unfinished files have a name only on file systems that have no nameless ones. */
static err *file_store_abort_uploads(store *s, const char *prefix)
{
    /* Such a name does not tell its key, so for a single object reading its large folder is in vain. */
    AUTO_FREE char *path = path_of(s, prefix);
    struct stat status;
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
        return NULL;
    AUTO_LISTING store_listing staged = {0};
    TRY(walk_prefix(&(walk){s, &(store_query){.prefix = prefix}, true, &staged}));
    VEC_EACH (file, &staged)
        TRY(file_store_remove(s, &(strings){&file->key, 1}));
    return NULL;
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
    AUTO_FREE char *path = path_of(s, folder);
    AUTO_FREE char *inside = str_format("%s/", folder);
    err *refusal = check_may_change(s, inside);
    if (!refusal)
        nftw(path, remove_if_empty, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    err_free(refusal);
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
    .list = file_store_list,
    .remove = file_store_remove,
    .prune_folder = file_store_prune_folder,
    .close = file_store_close,
};

err *file_store_open(const store_config *config, store **out)
{
    file_store *s = NEW(file_store);
    s->root = path_absolute(config->location);
    s->base.ops = &operations;
    s->base.identity = str_copy(s->root);
    s->base.conditional_writes_trusted = true;
    *out = &s->base;
    return NULL;
}
