/* Saying why a target cannot be reached, and what can. */
#pragma once

#include "backup/catalog/lineage.h"
#include "wal/read/target.h"

/* `on` and `from` are what the user named, or NULL. `found_at` is where the target lies if that is too early,
 * or 0. */
MUST_USE err *target_unreachable(const lineage *model, const timeline *on, const backup_info *from,
                                 const recovery_target *target, lsn found_at);
