/*
 * Preloaded into a program, gives it ENOSPC for every new file or directory below FULL_DISK.
 *
 *   FULL_UNTIL=TEXT  room comes back once it has removed a file whose path holds this
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static atomic_bool has_room;

static bool is_full(const char *path)
{
    const char *disk = getenv("FULL_DISK");
    if (has_room || !disk || strncmp(path, disk, strlen(disk)) != 0)
        return false;
    errno = ENOSPC;
    return true;
}

int open64(const char *path, int flags, ...)
{
    if (!(flags & O_CREAT) && (flags & O_TMPFILE) != O_TMPFILE)
        return REAL(open64)(path, flags);
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = va_arg(arguments, mode_t);
    va_end(arguments);
    return is_full(path) ? -1 : REAL(open64)(path, flags, mode);
}

/* A sanitizer makes folders before dlsym can be used. */
int mkdir(const char *path, mode_t mode)
{
    return access(path, F_OK) != 0 && is_full(path) ? -1 : mkdirat(AT_FDCWD, path, mode);
}

int unlink(const char *path)
{
    const char *until = getenv("FULL_UNTIL");
    if (until && strstr(path, until))
        has_room = true;
    return unlinkat(AT_FDCWD, path, 0);
}
