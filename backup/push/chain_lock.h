/* Making Object Lock hold all that a restore of a locked backup needs, and not only its own objects. */
#pragma once

#include "backup/chain/chain.h"
#include "postgres/history.h"

/*
 * Tests, before an incremental is taken, that its chain's locks can be extended. Does nothing without a lock.
 */
MUST_USE err *chain_lock_try(archive *a, const chain *parent);
/*
 * Once all of the backup but its sentinel is stored. `parent` is empty for a full backup, and `h` is the
 * ancestry of the timeline on which it ended. Does nothing if the backup is not locked.
 */
MUST_USE err *chain_lock_extend(archive *a, const backup_info *backup, const chain *parent, const history *h,
                                uint32_t segment_size);
/*
 * The same for a backup that is stored long after it was taken, by `copy` or `merge`, so that even a full
 * one's WAL is older than its lock. `backups` holds its parents, and may be NULL for a full one.
 */
MUST_USE err *chain_lock_extend_late(archive *a, const catalog *backups, const backup_info *backup,
                                     uint32_t segment_size);
