/*
 * Preloaded into a program, spoils its Nth call that changes a file, counting over all threads and
 * processes.
 *
 *   FAULT_AT=N          the first call that fails
 *   FAULT_ERRNO=NUMBER  with this error; 0 stands for SIGKILL
 *   FAULT_LASTS=1       and so do all after it
 *   FAULT_COUNT=FILE    holds the number of calls so far, as a long
 *   FAULT_MARK=FILE     gets the name of that first call
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define SPOILT(name, ...) return fails(#name) ? -1 : REAL(name)(__VA_ARGS__)

/* 0 until the program starts. A sanitizer makes folders before that, and hangs if we call into it then. */
static long fault_at;
static atomic_long *calls;

__attribute__((constructor)) static void arm(void)
{
    int count = open(getenv("FAULT_COUNT"), O_RDWR);
    calls = mmap(NULL, sizeof *calls, PROT_READ | PROT_WRITE, MAP_SHARED, count, 0);
    close(count);
    fault_at = atol(getenv("FAULT_AT"));
}

static bool fails(const char *call)
{
    if (fault_at == 0)
        return false;
    long number = ++*calls;
    if (number < fault_at || (number > fault_at && !getenv("FAULT_LASTS")))
        return false;
    if (number == fault_at) {
        int mark = creat(getenv("FAULT_MARK"), 0600);
        dprintf(mark, "%s", call);
        close(mark);
    }
    errno = atoi(getenv("FAULT_ERRNO"));
    if (errno == 0)
        kill(getpid(), SIGKILL);
    return true;
}

/* Notes whether the file has writes that were not synced, and returns whether it had. */
static bool set_dirty(int fd, bool dirty)
{
    static _Atomic(ino_t) files[1 << 16];
    struct stat status;
    return fstat(fd, &status) == 0 &&
           atomic_exchange(&files[status.st_ino & 0xFFFF], dirty ? status.st_ino : 0) == status.st_ino;
}

/* As in the kernel, what could not be written is lost, so a program that ignores the error is found out. */
int fsync(int fd)
{
    bool was_dirty = set_dirty(fd, false);
    if (!fails("fsync"))
        return REAL(fsync)(fd);
    int code = errno;
    if (was_dirty)
        (void)!REAL(ftruncate64)(fd, 0);
    errno = code;
    return -1;
}

int open64(const char *path, int flags, ...)
{
    if (!(flags & O_CREAT) && (flags & O_TMPFILE) != O_TMPFILE)
        return REAL(open64)(path, flags);
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = va_arg(arguments, mode_t);
    va_end(arguments);
    SPOILT(open64, path, flags, mode);
}

ssize_t pwrite64(int fd, const void *data, size_t length, off64_t offset)
{
    set_dirty(fd, true);
    SPOILT(pwrite64, fd, data, length, offset);
}

int ftruncate64(int fd, off64_t length)
{
    SPOILT(ftruncate64, fd, length);
}

int mkdir(const char *path, mode_t mode)
{
    SPOILT(mkdir, path, mode);
}

int link(const char *from, const char *to)
{
    SPOILT(link, from, to);
}

int linkat(int from_directory, const char *from, int to_directory, const char *to, int flags)
{
    SPOILT(linkat, from_directory, from, to_directory, to, flags);
}

int rename(const char *from, const char *to)
{
    SPOILT(rename, from, to);
}

int renameat2(int from_directory, const char *from, int to_directory, const char *to, unsigned flags)
{
    SPOILT(renameat2, from_directory, from, to_directory, to, flags);
}

int unlink(const char *path)
{
    SPOILT(unlink, path);
}
