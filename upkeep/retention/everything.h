/* `delete everything`, which has nothing to plan and must work however damaged the archive is. */
#pragma once

#include "upkeep/retention/retention.h"

/*
 * Empties the folders that wal-c and WAL-G write, or for a branch its own. Without `force` it refuses an
 * archive that has a permanent backup, a branch or a running backup. Changes nothing without `confirm`.
 */
MUST_USE err *delete_everything(archive *a, bool force, bool confirm, object_totals *out);
