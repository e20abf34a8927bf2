/*
 * The calls that take a path. They show the server each unfinished file under its true name, and hide the
 * side files and the guards.
 *
 * Most of them first make the real call, which fails on a placeholder however its path is spelled.
 */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/file.h>

#include "fillmap/placeholder.h"
#include "preload/descriptors.h"
#include "preload/imports.h"
#include "preload/own_setting.h"
#include "preload/server.h"
#include "preload/waiting.h"

static const char *base_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool folder_status(const char *path, struct stat *status)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", (int)(base_of(path) - path), path);
    return stat(folder, status) == 0;
}

/* The server spells paths as the map does. Any other spelling is recognised by its folder. */
static bool find_file(const char *path, size_t *file)
{
    struct stat wanted, found;
    if (fill_map_find(&directory_map, strncmp(path, "./", 2) == 0 ? path + 2 : path, file))
        return true;
    if (!is_placeholder(AT_FDCWD, path) || !folder_status(path, &wanted))
        return false;
    for (*file = 0; *file < directory_map.header->file_count; ++*file) {
        const char *name = fill_map_name(&directory_map, *file);
        if (strcmp(base_of(name), base_of(path)) == 0 && folder_status(name, &found) &&
            found.st_dev == wanted.st_dev && found.st_ino == wanted.st_ino)
            return true;
    }
    return false;
}

/* After a call has failed. It keeps errno. */
static bool met_placeholder(const char *path, size_t *file)
{
    if (errno != PLACEHOLDER_ERROR)
        return false;
    bool is_found = find_file(path, file);
    errno = PLACEHOLDER_ERROR;
    return is_found;
}

/* With fsync off the server syncs nothing. Its checkpoints still rely on its writes, and end in pg_control.
 */
static int before_open(const char *path, int flags)
{
    bool ends_checkpoint =
        !server_syncs() && (flags & O_ACCMODE) != O_RDONLY && strcmp(base_of(path), "pg_control") == 0;
    return ends_checkpoint ? as_system_result(store_all_bits()) : 0;
}

static int on_open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    size_t file;
    int fd = before_open(path, flags) == 0 ? open(path, flags, mode) : -1;
    return fd < 0 && met_placeholder(path, &file) ? descriptor_open(file, flags) : fd;
}

/* libc reads a stream by itself, so the file must be whole. */
static FILE *on_fopen(const char *path, const char *mode)
{
    size_t file;
    if (strcmp(base_of(path), "postgresql.auto.conf") == 0)
        forget_own_setting();
    FILE *stream = fopen(path, mode);
    if (stream || !met_placeholder(path, &file))
        return stream;
    int fd = -1, error = fill_file_prepare(&directory_map, file);
    int flags = (*mode == 'r' && !strchr(mode, '+') ? O_RDONLY : O_RDWR) | (*mode == 'w' ? O_TRUNC : 0) |
                (*mode == 'a' ? O_APPEND : 0);
    error = error ? error : await_pages(file, 0, UINT64_MAX);
    error = error || flags == O_RDONLY ? error : store_all_bits();
    error = error ? error : fill_file_open(&directory_map, file, flags, &fd);
    return as_system_result(error) == 0 ? fdopen(fd, mode) : NULL;
}

static int on_truncate(const char *path, off_t length)
{
    size_t file;
    int result = truncate(path, length);
    if (result == 0 || !met_placeholder(path, &file))
        return result;
    int fd = descriptor_open(file, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    int error = descriptor_truncate(fd, length) == 0 ? 0 : errno;
    descriptor_close(fd);
    return as_system_result(error);
}

/*
 * A crash can leave a discarded file empty instead of gone. Replay accepts that of a relation, but stops at a
 * short segment of a transaction log. So such a segment is fetched first, and is then never emptied.
 */
static int discard(size_t file)
{
    int error = is_relation(file) ? 0 : await_pages(file, 0, UINT64_MAX);
    return error ? error : fill_file_discard(&directory_map, file);
}

static int on_unlink(const char *path)
{
    size_t file;
    int error = is_placeholder(AT_FDCWD, path) && find_file(path, &file) ? discard(file) : 0;
    return error ? as_system_result(error) : unlink(path);
}

static int on_lstat(const char *path, struct stat *status)
{
    size_t file;
    int result = lstat(path, status);
    if (result != 0 || !S_ISLNK(status->st_mode) || status->st_size != sizeof PLACEHOLDER_TARGET - 1)
        return result;
    return find_file(path, &file) ? as_system_result(fill_file_status(&directory_map, file, status))
                                  : lstat(path, status);
}

static int on_stat(const char *path, struct stat *status)
{
    int result = stat(path, status);
    return result != 0 && met_placeholder(path, &(size_t){0}) ? on_lstat(path, status) : result;
}

/* A server built with a glibc before 2.33 calls these two. */
static int on_versioned_stat(int version, const char *path, struct stat *status)
{
    (void)version;
    return on_stat(path, status);
}

static int on_versioned_lstat(int version, const char *path, struct stat *status)
{
    (void)version;
    return on_lstat(path, status);
}

static int on_access(const char *path, int mode)
{
    int result = access(path, mode);
    return result != 0 && !(mode & X_OK) && met_placeholder(path, &(size_t){0}) ? 0 : result;
}

/*
 * Before it replays, the server walks "." and then "pg_tblspc" to sync every file. That would make and sync a
 * side file for each placeholder. So the walk is shown none, and the side files that exist are synced here.
 */
static struct {
    bool is_under_way;
    DIR *tablespaces;
} start_up_sync;

/*
 * Replay does not repeat a change that it finds made, such as the clearing of a bit in a visibility map. So
 * what the crashed server has written must be synced now, also over pages whose bits are durable already.
 */
static void sync_side_files(void)
{
    int error = store_all_bits();
    for (size_t file = 0; !error && file < directory_map.header->file_count; file++) {
        error = fill_file_sync(&directory_map, file);
        /* The server's own walk passes over what is absent too. */
        error = error == FILL_FILE_GONE || error == FILL_FILE_UNMOUNTED ? 0 : error;
    }
    if (error)
        server_fail("cannot sync the unfinished files: %s", strerror(error));
}

static bool is_state_folder(const char *path)
{
    size_t length = strlen(FILL_FOLDER);
    const char *name = strstr(path, FILL_FOLDER);
    return name && name[length + strspn(name + length, "/")] == '\0';
}

/* A copy would take the setting that loads this library, and the state, into a directory that needs neither.
 */
static void refuse_copies(const char *path)
{
    bool copies =
        process_sends_wal() ? strcmp(path, ".") == 0 : is_state_folder(path) && process_serves_client();
    if (copies && access(FILL_FOLDER, F_OK) == 0)
        server_fail("this server's files are still coming from the archive, so they cannot be copied yet; "
                    "`wal-c fill` on its data directory returns when they can");
}

static DIR *on_opendir(const char *path)
{
    refuse_copies(path);
    DIR *folder = opendir(path);
    if (fill_map_has(&directory_map, FILL_WHOLE)) {
        start_up_sync.is_under_way = false;
        return folder;
    }
    if (folder && strcmp(path, ".") == 0) {
        start_up_sync.is_under_way = process_replays();
        if (start_up_sync.is_under_way)
            sync_side_files();
        return folder;
    }
    if (start_up_sync.is_under_way && strcmp(path, "pg_tblspc") == 0) {
        start_up_sync.tablespaces = folder;
        start_up_sync.is_under_way = folder != NULL;
    }
    /* See `fill_file_release`. */
    while (folder && flock(dirfd(folder), LOCK_SH) != 0 && errno == EINTR)
        continue;
    return folder;
}

static bool is_hidden(DIR *folder, const struct dirent *entry)
{
    const char *mark = strstr(entry->d_name, FILL_GUARD_NAME);
    return (mark && strcmp(mark, FILL_GUARD_NAME) == 0) ||
           (start_up_sync.is_under_way && folder != start_up_sync.tablespaces && entry->d_type == DT_LNK);
}

static struct dirent *on_readdir(DIR *folder)
{
    struct dirent *entry;
    while ((entry = readdir(folder)) && is_hidden(folder, entry))
        continue;
    if (!entry && folder == start_up_sync.tablespaces) {
        start_up_sync.is_under_way = false;
        start_up_sync.tablespaces = NULL;
    }
    /* Whoever needs the type then asks lstat. */
    if (entry && entry->d_type == DT_LNK)
        entry->d_type = DT_UNKNOWN;
    return entry;
}

const redirection path_calls[] = {
    REDIRECT("open open64 __open_2 __open64_2", on_open),
    REDIRECT("fopen fopen64", on_fopen),
    REDIRECT("truncate truncate64", on_truncate),
    REDIRECT("unlink", on_unlink),
    REDIRECT("stat stat64", on_stat),
    REDIRECT("lstat lstat64", on_lstat),
    REDIRECT("__xstat __xstat64", on_versioned_stat),
    REDIRECT("__lxstat __lxstat64", on_versioned_lstat),
    REDIRECT("access", on_access),
    REDIRECT("opendir", on_opendir),
    REDIRECT("readdir readdir64", on_readdir),
    {NULL},
};
