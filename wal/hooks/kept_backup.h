/*
 * Recognises the end of the WAL that was kept for a permanent backup.
 *
 * Deleting old backups leaves a permanent one with just the WAL that makes it consistent. Whoever recovers
 * from it by name wants that state, so there the hole is the end of the recovery and no loss. All of these
 * must hold, and in any doubt the hole remains a gap:
 *
 * - The server was started from a permanent backup, and so is every later backup before the hole.
 * - The hole begins where the last of those ends.
 * - The hole was made on purpose: expiry has recorded it, or it reaches up to the start of the next backup,
 *   which is all the trace that WAL-G's `delete` leaves.
 */
#pragma once

#include "archive/wal_objects.h"

/*
 * `missing` is the segment that the server in `data_directory` asks for, and `following` what the archive has
 * after it. Sets `*backup` to the permanent backup that ends before it, for the caller to free, or to NULL.
 */
MUST_USE err *kept_backup_ending_at(archive *a, const char *data_directory, const wal_name *missing,
                                    uint32_t segment_size, const wal_objects *following, char **backup);
