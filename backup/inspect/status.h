/* An archive and its branches, each with what it can recover. */
#pragma once

#include "backup/catalog/gaps.h"
#include "backup/catalog/windows.h"
#include "backup/drill/record.h"

typedef struct archive_status {
    archive *archive;
    lineage model;
    recovery_windows windows; /* each on the timeline that it ends on */
    VEC(struct archive_status *) branches;

    /* Of what it stores itself. The times are 0 if there is nothing. */
    uint64_t wal_bytes, backup_bytes;
    instant newest_backup, newest_wal;
    drill_record last_drill;
} archive_status;

/* Free `out` after a failure too. */
MUST_USE err *status_load(archive *a, archive_status *out);
void status_free(archive_status *status);
