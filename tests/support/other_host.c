/*
 * Preloaded into a program, makes it believe that it runs on another host.
 *
 *   HOST_NAME=NAME     what gethostname gives
 *   HOST_SKEW=SECONDS  how far the host's wall clock is ahead; the monotonic clock stays true
 *   HOST_SHARED=DIR    files below it are on a file server, whose clock is true
 *
 * Other files show their times by the wrong clock, as if it had stamped them. All goes straight to the
 * kernel, since a sanitizer calls some of these before dlsym can be used.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static long skew;
static char name[HOST_NAME_MAX + 1], shared[PATH_MAX];

/* PostgreSQL overwrites its environment with its process title, so these are copies. */
__attribute__((constructor)) static void read_settings(void)
{
    skew = atol(getenv("HOST_SKEW") ?: "0");
    snprintf(name, sizeof name, "%s", getenv("HOST_NAME") ?: "");
    snprintf(shared, sizeof shared, "%s", getenv("HOST_SHARED") ?: "");
}

int gethostname(char *out, size_t size)
{
    return (size_t)snprintf(out, size, "%s", name) < size ? 0 : -1;
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (syscall(SYS_clock_gettime, clock, now) != 0)
        return -1;
    if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)
        now->tv_sec += skew;
    return 0;
}

int gettimeofday(struct timeval *out, void *zone)
{
    (void)zone;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    *out = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
    return 0;
}

time_t time(time_t *out)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return out ? *out = now.tv_sec : now.tv_sec;
}

/* A condition does not tell its clock, but no machine has been up for 30 years. */
int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *lock, const struct timespec *deadline)
{
    bool wall = deadline->tv_sec > 1000000000;
    struct timespec due = {deadline->tv_sec - (wall ? skew : 0), deadline->tv_nsec};
    return pthread_cond_clockwait(condition, lock, wall ? CLOCK_REALTIME : CLOCK_MONOTONIC, &due);
}

static bool is_shared(int directory, const char *path, int flags)
{
    int nofollow = flags & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0;
    int fd = *path ? (int)syscall(SYS_openat, directory, path, O_PATH | O_CLOEXEC | nofollow) : directory;
    char link[32], real[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    long length = syscall(SYS_readlinkat, AT_FDCWD, link, real, sizeof real);
    if (*path && fd >= 0)
        syscall(SYS_close, fd);
    return length >= (long)strlen(shared) && memcmp(real, shared, strlen(shared)) == 0;
}

int fstatat(int directory, const char *path, struct stat *status, int flags)
{
    if (syscall(SYS_newfstatat, directory, path, status, flags) != 0)
        return -1;
    if (skew != 0 && !(*shared && is_shared(directory, path, flags))) {
        status->st_atim.tv_sec += skew;
        status->st_mtim.tv_sec += skew;
        status->st_ctim.tv_sec += skew;
    }
    return 0;
}

int stat(const char *path, struct stat *status)
{
    return fstatat(AT_FDCWD, path, status, 0);
}

int lstat(const char *path, struct stat *status)
{
    return fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

int fstat(int fd, struct stat *status)
{
    return fstatat(fd, "", status, AT_EMPTY_PATH);
}

/* On a 64-bit machine these are the same calls. */
int fstatat64(int, const char *, struct stat64 *, int) __attribute__((alias("fstatat")));
int stat64(const char *, struct stat64 *) __attribute__((alias("stat")));
int lstat64(const char *, struct stat64 *) __attribute__((alias("lstat")));
int fstat64(int, struct stat64 *) __attribute__((alias("fstat")));
