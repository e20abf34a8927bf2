/*
 * The backups of WAL-E, which WAL-G replaced. They lie where WAL-G's do, but their sentinels are different.
 * They have no list of files, and keep pg_control and the label among the other files, in any part.
 */
#pragma once

#include "backup/format/sentinel.h"

/* WAL-E alone puts an offset after the segment in a backup's name. */
bool backup_is_of_wal_e(const char *name);

/* Like `sentinel_decode`. The sentinel names files of WAL, which only their size turns into positions. */
MUST_USE err *wal_e_sentinel_decode(const buf *text, uint32_t segment_size, backup_info *backup);
/* The same, and it reads the segment size and the server's version from the backup's home. */
MUST_USE err *wal_e_describe(const buf *sentinel, backup_info *backup);

typedef struct {
    uint64_t bytes; /* of the files in all its parts */
    uint64_t last_bytes, last_entries;
} wal_e_reading;

/* ERR_CORRUPT unless what has been read shows that no part follows the last one in the archive. */
MUST_USE err *wal_e_check_last_part(const backup_info *backup, wal_e_reading read);
