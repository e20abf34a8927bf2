/* `backup-mark`. A permanent backup's ancestors are marked too, since WAL-G's `delete` follows no chain. */
#pragma once

#include "archive/archive.h"

/*
 * Marks the backup and its ancestors, or takes the mark off it alone, which is refused while a permanent
 * backup or a branch builds on it. Appends the names of the backups that it has marked or unmarked to
 * `affected`.
 */
MUST_USE err *backup_mark(archive *a, const char *name, bool permanent, strings *affected);
