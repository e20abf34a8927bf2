/* What the kernel knows of the file systems under a path. */
#pragma once

#include "base/mem.h"

/* Whether only this kernel can have it mounted. False for network file systems and for unknown ones. */
bool volume_is_local(const char *path);
/* Whether a network or cluster file system is mounted for writing. None is touched, so a dead one cannot hang
 * this. */
bool volumes_include_shared(void);
/* Adds the mount points below `directory`, as sorted paths relative to it. */
void volumes_below(const char *directory, strings *mount_points);
/*
 * Whether any process on this kernel, in whatever container, has the regular file open. False if that cannot
 * be learned, as on a network file system or for another user's file.
 */
bool file_is_open_elsewhere(const char *path);
