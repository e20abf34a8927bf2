/*
 * Preloaded into a program, spoils its Nth call that changes a file, counting over all threads.
 *
 *   FAULT_AT=N  FAULT_KIND=once|lasting|kill  FAULT_MARK=FILE (created when the fault is met)
 *
 * Writes fail with ENOSPC, and all else with EIO.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool fails(int code)
{
    static atomic_long calls;
    const char *kind = getenv("FAULT_KIND");
    long number = ++calls, at = atol(getenv("FAULT_AT"));
    if (number < at || (number > at && strcmp(kind, "lasting") != 0))
        return false;
    close(creat(getenv("FAULT_MARK"), 0600));
    if (strcmp(kind, "kill") == 0)
        kill(getpid(), SIGKILL);
    errno = code;
    return true;
}

#define SPOILT(name, code, ...)                                                                              \
    return fails(code) ? -1 : ((__typeof__(&name))dlsym(RTLD_NEXT, #name))(__VA_ARGS__)

ssize_t pwrite64(int fd, const void *data, size_t length, off64_t offset)
{
    SPOILT(pwrite64, ENOSPC, fd, data, length, offset);
}

int fsync(int fd)
{
    SPOILT(fsync, EIO, fd);
}

int link(const char *from, const char *to)
{
    SPOILT(link, ENOSPC, from, to);
}

int renameat2(int from_directory, const char *from, int to_directory, const char *to, unsigned flags)
{
    SPOILT(renameat2, EIO, from_directory, from, to_directory, to, flags);
}

int rename(const char *from, const char *to)
{
    SPOILT(rename, EIO, from, to);
}

int linkat(int from_directory, const char *from, int to_directory, const char *to, int flags)
{
    SPOILT(linkat, ENOSPC, from_directory, from, to_directory, to, flags);
}
