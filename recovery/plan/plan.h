/* Choosing the backup and timeline of a recovery, and proving that its WAL is there, before any download. */
#pragma once

#include "backup/catalog/lineage.h"
#include "recovery/plan/request.h"
#include "wal/writer/succession.h"

/* Points into the lineage. */
typedef struct {
    recovery_goal goal;
    const backup_info *backup;
    const timeline *timeline;
    lsn end;             /* of the WAL that will be replayed */
    lsn last_record;     /* where the last record to replay starts, if recovery must stop there; else 0 */
    bool stops_by_time;  /* the WAL has a later commit, at which the server stops by itself */
    bool gap_follows;    /* the archive lacks some WAL after `end` */
    const char *without; /* the archives whose answer the recovery does not wait for; NULL if none */
} recovery_plan;

/* `on` is the timeline to follow, or 0 to pick one. The error for a target out of reach names the nearest. */
MUST_USE err *recovery_plan_make(const lineage *model, const succession *cluster,
                                 const restore_request *request, timeline_id on, recovery_plan *out);
