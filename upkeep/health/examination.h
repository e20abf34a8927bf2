/* The steps of `health_judge`, and what they share. Each `examine_` step judges the conditions it names. */
#pragma once

#include "upkeep/health/health.h"

typedef struct {
    const health_request *request;
    /*
     * Asked before the archive was listed, so all that it had sent by then is in the listing. NULL if no
     * server of this archive answered.
     */
    const server_view *server;
    const archive_status *status;
    const history *history;    /* the ancestry that is judged; NULL if the archive has no timeline */
    const backup_info *backup; /* the latest sound one on it; NULL if there is none */
    archive_health *health;
    conditions *all; /* those of `health` */
} examination;

/* Sets `server` to NULL, and says why in the condition `cluster`, unless it is a server of this archive. */
MUST_USE err *examination_admit_server(examination *x);
/* Sets `history`. */
void examination_choose_history(examination *x);
/* Sets `backup`, and the figures of backups and windows. */
void examination_choose_backup(examination *x);

/* split, cluster and protection. */
MUST_USE err *examine_writer(examination *x);
/* backups, damage, drill and backup_age. */
MUST_USE err *examine_backups(const examination *x);
/* slot. */
MUST_USE err *examine_slots(const examination *x);
/* mirrors. */
MUST_USE err *examine_mirrors(archive *a, const examination *x);
/* fill. */
void examine_fill(const examination *x);
/* Whether the WAL seems broken at a segment that has arrived since the listing, which is then outdated. */
MUST_USE err *examination_is_outdated(const examination *x, bool *outdated);
/* wal and lag. It uses up the server's replication connection, so it comes after all that need the server. */
MUST_USE err *examine_wal(const examination *x);

static inline double examination_age(const examination *x, instant when)
{
    return (double)MAX(x->health->measured - when, 0) / MICROS_PER_SECOND;
}
