/* The objects that describe a backup, and the folder as a whole. */
#pragma once

#include "backup/format/sentinel.h"
#include "backup/push/changes.h"

/*
 * Starts storing the index's root and WAL-G's two metadata files as tasks of `group`, and sets
 * `backup->index`. `changes` is NULL for a full backup.
 */
MUST_USE err *manifest_put(archive *a, task_group *group, backup_info *backup, const backup_index *index,
                           const source *files, const change_list *changes);
/* ERR_CORRUPT unless the folder holds just what this backup wrote. WAL-G unpacks all it finds. */
MUST_USE err *manifest_check_parts(archive *a, const backup_info *backup, const backup_index *index);
