/* Preloaded into a program, makes every file system look like NFS. */
#define _GNU_SOURCE
#include <linux/magic.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

int statfs(const char *path, struct statfs *status)
{
    if (syscall(SYS_statfs, path, status) != 0)
        return -1;
    status->f_type = NFS_SUPER_MAGIC;
    return 0;
}

/* On a 64-bit machine this is the same call. */
int statfs64(const char *, struct statfs64 *) __attribute__((alias("statfs")));
