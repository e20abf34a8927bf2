/* Preloaded into a program, makes every file system look like NFS. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/magic.h>
#include <mntent.h>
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

struct mntent *getmntent_r(FILE *table, struct mntent *mount, char *line, int size)
{
    struct mntent *(*real)(FILE *, struct mntent *, char *, int) = dlsym(RTLD_NEXT, "getmntent_r");
    if (!real(table, mount, line, size))
        return NULL;
    mount->mnt_type = "nfs4";
    return mount;
}
