#include "base/volumes.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <mntent.h>
#include <signal.h>
#include <string.h>
#include <sys/vfs.h>

#include "base/file.h"
#include "base/text.h"

#define LONGEST_LINE (64 * KIB)

bool volume_is_local(const char *path)
{
    enum { ZFS = 0x2FC12FC1, XFS = 0x58465342, JFS = 0x3153464A };
    static const uint32_t bcachefs = 0xCA451A4E;
    const uint32_t local[] = {EXT4_SUPER_MAGIC, XFS,         BTRFS_SUPER_MAGIC,     ZFS, F2FS_SUPER_MAGIC,
                              TMPFS_MAGIC,      RAMFS_MAGIC, OVERLAYFS_SUPER_MAGIC, JFS, bcachefs};
    struct statfs status;
    if (statfs(path, &status) != 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(local); i++)
        if ((uint32_t)status.f_type == local[i])
            return true;
    return false;
}

bool volumes_include_shared(void)
{
    static const char *const shared[] = {
        "nfs",  "nfs4",   "cifs",  "smb3", "ceph", "fuse.ceph-fuse", "fuse.glusterfs", "lustre",
        "gpfs", "beegfs", "ocfs2", "gfs2", NULL};
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return false;
    AUTO_FREE char *line = mem_alloc(LONGEST_LINE);
    bool found = false;
    for (struct mntent mount; !found && getmntent_r(table, &mount, line, LONGEST_LINE);)
        found = text_among(mount.mnt_type, shared) && hasmntopt(&mount, MNTOPT_RW);
    endmntent(table);
    return found;
}

void volumes_below(const char *directory, strings *mount_points)
{
    AUTO_FREE char *resolved = realpath(directory, NULL);
    FILE *table = resolved ? setmntent("/proc/self/mounts", "re") : NULL;
    if (!table)
        return;
    AUTO_FREE char *prefix = str_format("%s/", resolved);
    AUTO_FREE char *line = mem_alloc(LONGEST_LINE);
    for (struct mntent mount; getmntent_r(table, &mount, line, LONGEST_LINE);) {
        if (!text_starts_with(mount.mnt_dir, prefix) || !file_exists(mount.mnt_dir))
            continue;
        if (!strings_contain(mount_points, mount.mnt_dir + strlen(prefix)))
            strings_add(mount_points, str_copy(mount.mnt_dir + strlen(prefix)));
    }
    endmntent(table);
    strings_sort(mount_points);
}

/* The kernel grants a write lease only on a file that nobody else has open. Closing the file ends it. */
bool file_is_open_elsewhere(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    /* An opener in that moment would send us SIGIO, which kills. SIGURG is ignored. */
    if (fd < 0 || fcntl(fd, F_SETSIG, SIGURG) != 0)
        return false;
    /* NFS answers EAGAIN for every file of which it holds no delegation. */
    return fcntl(fd, F_SETLEASE, F_WRLCK) != 0 && errno == EAGAIN && volume_is_local(path);
}
