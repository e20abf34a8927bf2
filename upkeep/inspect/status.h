/* An archive and its branches, each with what it can recover. */
#pragma once

#include "archive/drill_record.h"
#include "archive/fill_hold.h"
#include "archive/predecessor.h"
#include "backup/catalog/gaps.h"
#include "backup/catalog/windows.h"
#include "wal/writer/succession.h"

/* A window whose last WAL turned out to be damaged when it was read for its time. */
typedef struct {
    const recovery_window *window;
    char *problem;
} unreadable_end;

typedef struct archive_status {
    archive *archive;
    archive *spread; /* `archive`, if that was united with its failover storages for this status; else NULL */
    lineage model;
    succession succession;
    recovery_windows windows; /* each on the timeline that it ends on */
    VEC(unreadable_end) unreadable;
    VEC(struct archive_status *) branches;
    fill_holds holds; /* with those of its branches, whose own lists stay empty */

    /* Of what it stores itself. The times are 0 if there is nothing. */
    uint64_t wal_bytes, backup_bytes;
    instant newest_backup, newest_wal;
    drill_record last_drill;
    predecessor upgraded_from; /* unset for a branch */
} archive_status;

/* Free `out` after a failure too. */
MUST_USE err *status_load(archive *a, archive_status *out);
void status_free(archive_status *status);
#define AUTO_STATUS __attribute__((cleanup(status_free)))
