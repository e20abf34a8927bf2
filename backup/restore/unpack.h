/*
 * The restore half of the engine. The calling thread plans ranges of frames from the index; download threads
 * fetch them; and CPU threads decompress, check and write each frame. No listing is consulted.
 */
#pragma once

#include "backup/restore/destination.h"
#include "backup/restore/selection.h"

typedef struct {
    archive *archive;
    const char *backup;
    const backup_index *index;
    destination *destination; /* open */
    const skipped_databases *skipped;
} unpack_job;

typedef struct {
    uint64_t bytes, downloaded;
    size_t files;
} unpack_totals;

/* On success every file is written, checked and synced. */
MUST_USE err *unpack_backup(const unpack_job *job, unpack_totals *totals);
