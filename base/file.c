#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/task.h"

#define STREAM_BUFFER (256 * KIB)
#define SMALL_FILE_LIMIT (64 * MIB)

void file_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

err *file_open(const char *path, int flags, int *fd)
{
    *fd = open(path, flags | O_CLOEXEC, 0600);
    return *fd < 0 ? err_errno("open \"%s\"", path) : NULL;
}

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool dir_has(const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    return file_exists(path);
}

err *file_read_at(int fd, const char *name, void *into, size_t length, uint64_t offset, size_t *got)
{
    for (*got = 0; *got < length;) {
        ssize_t n = TEMP_FAILURE_RETRY(pread(fd, (char *)into + *got, length - *got, (off_t)(offset + *got)));
        if (n < 0)
            return err_errno("read \"%s\"", name);
        if (n == 0)
            break;
        *got += (size_t)n;
    }
    return NULL;
}

err *file_write_at(int fd, const char *name, const void *data, size_t length, uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        ssize_t n =
            TEMP_FAILURE_RETRY(pwrite(fd, (const char *)data + done, length - done, (off_t)(offset + done)));
        if (n == 0)
            errno = ENOSPC;
        if (n <= 0)
            return err_errno("write \"%s\"", name);
        done += (size_t)n;
    }
    return NULL;
}

err *file_stream(int fd, const char *name, uint64_t offset, uint64_t length, sink out)
{
    AUTO_FREE char *buffer = mem_alloc(STREAM_BUFFER);
    for (size_t got = 0; length > 0; offset += got, length -= got) {
        TRY(cancel_check());
        TRY(file_read_at(fd, name, buffer, MIN(length, STREAM_BUFFER), offset, &got));
        if (got == 0)
            break;
        TRY(sink_write(out, buffer, got));
    }
    return NULL;
}

err *file_read_all(const char *path, buf *out)
{
    AUTO_CLOSE int fd = -1;
    TRY(file_open(path, O_RDONLY, &fd));
    collector bounded = {out, SMALL_FILE_LIMIT};
    for (char buffer[8 * KIB];;) {
        ssize_t n = TEMP_FAILURE_RETRY(read(fd, buffer, sizeof buffer));
        if (n <= 0)
            return n < 0 ? err_errno("read \"%s\"", path) : NULL;
        TRY(err_wrap(sink_write(collector_sink(&bounded), buffer, (size_t)n), "read \"%s\"", path));
    }
}

err *file_sync(int fd, const char *name)
{
    return fsync(fd) != 0 ? err_errno("fsync \"%s\"", name) : NULL;
}

static err *write_next(void *context, const void *data, size_t length)
{
    file_writer *writer = context;
    TRY(file_write_at(writer->fd, writer->name, data, length, writer->written));
    writer->written += length;
    return NULL;
}

sink file_writer_sink(file_writer *writer)
{
    return (sink){write_next, writer};
}

err *dir_list(const char *path, strings *names)
{
    DIR *directory = opendir(path);
    if (!directory)
        return err_errno("list \"%s\"", path);
    for (struct dirent *entry; errno = 0, (entry = readdir(directory));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            strings_add(names, str_copy(entry->d_name));
    err *e = errno ? err_errno("list \"%s\"", path) : NULL;
    closedir(directory);
    strings_sort(names);
    return e;
}

err *dir_sync(const char *path)
{
    AUTO_CLOSE int fd = -1;
    TRY(file_open(path, O_RDONLY | O_DIRECTORY, &fd));
    /* Some network file systems cannot sync a directory, and need not. */
    return fsync(fd) != 0 && errno != EINVAL ? err_errno("fsync \"%s\"", path) : NULL;
}

err *dir_create_all(const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0)
        return S_ISDIR(status.st_mode) ? NULL : err_new(ERR_INVALID, "\"%s\" is not a directory", path);
    AUTO_FREE char *parent = path_parent(path);
    if (errno == ENOENT && strcmp(parent, path) != 0)
        TRY(dir_create_all(parent));
    if (mkdir(path, 0700) != 0 && errno != EEXIST)
        return err_errno("create directory \"%s\"", path);
    return dir_sync(parent);
}

err *path_remove_all(const char *path)
{
    if (unlink(path) == 0 || errno == ENOENT)
        return NULL;
    if (errno != EISDIR)
        return err_errno("remove \"%s\"", path);
    /* An empty one may be closed to listing. */
    if (rmdir(path) == 0)
        return NULL;
    AUTO_STRINGS strings names = {0};
    TRY(dir_list(path, &names));
    /* Its owner may have made it read-only, as a standby's pg_tblspc can be. */
    if (names.count > 0 && access(path, W_OK) != 0)
        chmod(path, 0700);
    VEC_EACH (name, &names) {
        AUTO_FREE char *child = path_join(path, *name);
        TRY(path_remove_all(child));
    }
    return rmdir(path) != 0 ? err_errno("remove \"%s\"", path) : NULL;
}
