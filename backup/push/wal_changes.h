/*
 * Finds the pages that changed between two backups by reading the WAL, from the server's pg_wal or else from
 * the archive.
 *
 * A missed record would silently leave a changed page out of the backup. The WAL is read in chunks on many
 * threads, so at the end each chunk's first record must point back to the last record of the chunk before it.
 */
#pragma once

#include "backup/format/sentinel.h"
#include "backup/source/source.h"
#include "postgres/history.h"
#include "postgres/page_map.h"

typedef struct {
    archive *archive;
    const source *server_files;
    const history *history;
    uint32_t segment_size;
} wal_changes_job;

/* Succeeds only after an unbroken run of records from exactly one redo point to the other. */
MUST_USE err *wal_changes_read(const wal_changes_job *job, lsn from, lsn until, page_map *map);

/*
 * A server that was put back to a snapshot writes other WAL at the same positions of the same timeline. Fails
 * if that may have happened since the parent was taken.
 */
MUST_USE err *wal_changes_check_parent(const wal_changes_job *job, const backup_info *parent,
                                       bool summarized);
