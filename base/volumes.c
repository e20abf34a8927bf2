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

/* Stops at the first mount for which `visit` returns true, and says whether there was one. */
static bool find_mount(bool (*visit)(void *context, const struct mntent *mount), void *context)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return false;
    AUTO_FREE char *line = mem_alloc(LONGEST_LINE);
    bool found = false;
    for (struct mntent mount; !found && getmntent_r(table, &mount, line, LONGEST_LINE);)
        found = visit(context, &mount);
    endmntent(table);
    return found;
}

static bool is_shared(void *unused, const struct mntent *mount)
{
    (void)unused;
    static const char *const shared[] = {
        "nfs",  "nfs4",   "cifs",  "smb3", "ceph", "fuse.ceph-fuse", "fuse.glusterfs", "lustre",
        "gpfs", "beegfs", "ocfs2", "gfs2", NULL};
    return text_among(mount->mnt_type, shared) && hasmntopt(mount, MNTOPT_RW);
}

bool volumes_include_shared(void)
{
    return find_mount(is_shared, NULL);
}

typedef struct {
    const char *prefix;
    strings *mount_points;
} mount_search;

static bool add_if_below(void *context, const struct mntent *mount)
{
    const mount_search *search = context;
    if (!text_starts_with(mount->mnt_dir, search->prefix) || !file_exists(mount->mnt_dir))
        return false;
    const char *relative = mount->mnt_dir + strlen(search->prefix);
    if (!strings_contain(search->mount_points, relative))
        strings_add(search->mount_points, str_copy(relative));
    return false;
}

void volumes_below(const char *directory, strings *mount_points)
{
    AUTO_FREE char *resolved = realpath(directory, NULL);
    if (!resolved)
        return;
    AUTO_FREE char *prefix = str_format("%s/", resolved);
    find_mount(add_if_below, &(mount_search){prefix, mount_points});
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
