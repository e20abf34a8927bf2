/*
 * Preloaded into a server and its filler, disturbs what they do to unfinished files.
 *
 * A test arms a fault by creating PROGRAM.FAULT in the folder FILL_FAULTS, where PROGRAM is "postgres" or
 * "wal-c". PROGRAM.FAULT.met appears when it strikes.
 *
 *   die    the next write to a side file stops after half a page, with SIGKILL
 *   full   writes to side files get ENOSPC for as long as it is armed
 *   stall  the sync of a side file does not return for as long as it is armed
 *   step   the process freezes before the Nth step of a fill's end, where N is the file's length. The renames
 * of side files are the first step, and each later sync, rename or removal is another.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define HALF_A_PAGE 4096

/* The server overwrites its name and its environment with its processes' titles. */
static char prefix[PATH_MAX];

__attribute__((constructor)) static void find_folder(void)
{
    if (getenv("FILL_FAULTS"))
        snprintf(prefix, sizeof prefix, "%s/%s", getenv("FILL_FAULTS"), program_invocation_short_name);
}

/* The length of the fault's file, or -1 if it is not armed. */
static long armed(const char *fault)
{
    char path[2 * PATH_MAX];
    struct stat status;
    int saved = errno;
    snprintf(path, sizeof path, "%s.%s", prefix, fault);
    long length = prefix[0] && stat(path, &status) == 0 ? status.st_size : -1;
    errno = saved;
    return length;
}

/* Returns whether it struck for the first time. */
static bool strike(const char *fault)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s.%s.met", prefix, fault);
    int fd = open(path, O_CREAT | O_EXCL | O_WRONLY, 0600);
    return fd >= 0 && close(fd) == 0;
}

static bool is_side_file(int fd)
{
    char link[64], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".wal-c.unfinished");
}

static bool write_fails(int fd, off64_t offset)
{
    if (armed("die") >= 0 && is_side_file(fd) && strike("die")) {
        char rubbish[HALF_A_PAGE];
        memset(rubbish, 0xEE, sizeof rubbish);
        (void)!REAL(pwrite64)(fd, rubbish, sizeof rubbish, offset);
        kill(getpid(), SIGKILL);
    }
    if (armed("full") < 0 || !is_side_file(fd))
        return false;
    strike("full");
    errno = ENOSPC;
    return true;
}

#define WRITE(name, data_type, count_type)                                                                   \
    ssize_t name(int fd, data_type data, count_type count, off64_t offset)                                   \
    {                                                                                                        \
        return write_fails(fd, offset) ? -1 : REAL(name)(fd, data, count, offset);                           \
    }

WRITE(pwrite, const void *, size_t)
WRITE(pwrite64, const void *, size_t)
WRITE(pwritev, const struct iovec *, int)
WRITE(pwritev64, const struct iovec *, int)

static atomic_long steps;

static void take_step(void)
{
    long fatal = armed("step");
    if (fatal > 0 && ++steps == fatal && strike("step"))
        kill(getpid(), SIGSTOP);
}

static void step(void)
{
    if (steps > 0)
        take_step();
}

static void before_rename(const char *from)
{
    if (strstr(from, ".wal-c.unfinished") ? steps == 0 : steps > 0)
        take_step();
}

static void before_sync(int fd)
{
    step();
    if (armed("stall") >= 0 && is_side_file(fd) && strike("stall"))
        while (armed("stall") >= 0)
            usleep(10000);
}

#define AFTER(first, name, parameters, arguments)                                                            \
    int name parameters                                                                                      \
    {                                                                                                        \
        first;                                                                                               \
        return REAL(name) arguments;                                                                         \
    }

/* clang-format off */
AFTER(before_sync(fd), fsync, (int fd), (fd))
AFTER(before_sync(fd), fdatasync, (int fd), (fd))
AFTER(step(), syncfs, (int fd), (fd))
AFTER(step(), msync, (void *start, size_t length, int flags), (start, length, flags))
AFTER(before_rename(from), rename, (const char *from, const char *to), (from, to))
AFTER(before_rename(from), renameat, (int at, const char *from, int to_at, const char *to), (at, from, to_at, to))
AFTER(step(), unlink, (const char *path), (path))
AFTER(step(), unlinkat, (int at, const char *path, int flags), (at, path, flags))
AFTER(step(), rmdir, (const char *path), (path))
