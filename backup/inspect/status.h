/* An archive and its branches, each with what it can recover. */
#pragma once

#include "backup/catalog/windows.h"

typedef struct archive_status {
    archive *archive;
    lineage model;
    recovery_windows windows; /* each on the timeline that it ends on */
    VEC(struct archive_status *) branches;

    /* Of what it stores itself. The times are 0 if there is nothing. */
    uint64_t wal_bytes, backup_bytes;
    instant newest_backup, newest_wal;
} archive_status;

/* Free `out` after a failure too. */
MUST_USE err *status_load(archive *a, archive_status *out);
void status_free(archive_status *status);

/* Whether it has an index, and the WAL that makes it consistent. */
bool status_is_restorable(const archive_status *status, const backup_info *backup);

/* A stretch of a timeline's own WAL that is missing though later WAL, or a later fork, is there. */
typedef VEC(wal_run) wal_gaps;
/* Appends those that an expiry made to `expired`, and the others to `lost`. */
void status_gaps(const archive_status *status, const timeline *t, wal_gaps *lost, wal_gaps *expired);
