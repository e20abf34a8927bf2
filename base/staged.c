#include "base/staged.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/units.h"

static char *temporary_path_in(const char *directory)
{
    return path_join(directory, label_of(STAGED_PREFIX "%016" PRIx64, random64()).text);
}

err *staged_open(const char *directory, staged_file *file)
{
    *file = STAGED_NONE;
    /* A nameless file can only be linked through /proc. */
    if (file_exists("/proc/self/fd"))
        file->fd = open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (file->fd >= 0)
        return NULL;
    AUTO_FREE char *path = temporary_path_in(directory);
    file->fd = open(path, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (file->fd < 0)
        return err_errno("create a file in \"%s\"", directory);
    file->temporary_path = str_copy(path);
    return NULL;
}

static int link_nameless(int fd, const char *path)
{
    return linkat(AT_FDCWD, label_of("/proc/self/fd/%d", fd).text, AT_FDCWD, path, AT_SYMLINK_FOLLOW);
}

static err *give_name(staged_file *file, const char *directory, const char *path, bool replace)
{
    if (!file->temporary_path) {
        if (link_nameless(file->fd, path) == 0)
            return NULL;
        if (errno != EEXIST || !replace)
            return err_errno("create \"%s\"", path);
        file->temporary_path = temporary_path_in(directory);
        if (link_nameless(file->fd, file->temporary_path) != 0)
            return err_errno("replace \"%s\"", path);
    }
    /* NFS has hard links but no exclusive rename; SMB and FAT have the reverse. */
    if (!replace && link(file->temporary_path, path) == 0)
        return NULL;
    if (!replace && errno == EEXIST)
        return err_errno("create \"%s\"", path);
    if (renameat2(AT_FDCWD, file->temporary_path, AT_FDCWD, path, replace ? 0 : RENAME_NOREPLACE) != 0)
        return err_errno("create \"%s\"", path);
    str_replace(&file->temporary_path, NULL);
    return NULL;
}

err *staged_commit(staged_file *file, const char *path, unsigned flags)
{
    AUTO_FREE char *directory = path_parent(path);
    if (!(flags & STAGED_DURABLE))
        return give_name(file, directory, path, flags & STAGED_REPLACE);
    TRY(file_sync(file->fd, path));
    TRY(give_name(file, directory, path, flags & STAGED_REPLACE));
    /* Linking changed the inode's link count, which a file system without a journal does not order. */
    TRY(file_sync(file->fd, path));
    return dir_sync(directory);
}

void staged_close(staged_file *file)
{
    file_close(&file->fd);
    if (file->temporary_path)
        unlink(file->temporary_path);
    str_replace(&file->temporary_path, NULL);
}

err *file_replace(const char *path, const void *data, size_t length)
{
    AUTO_FREE char *directory = path_parent(path);
    AUTO_STAGED staged_file file = STAGED_NONE;
    TRY(staged_open(directory, &file));
    TRY(file_write_at(file.fd, path, data, length, 0));
    return staged_commit(&file, path, STAGED_REPLACE | STAGED_DURABLE);
}
