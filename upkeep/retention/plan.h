/*
 * What stays in an archive. A policy or a form of `delete` chooses the roots, which are the backups and WAL
 * that it wants. `plan_close` adds what others hold and all that the roots need. The rest is deleted.
 * Planning makes no request.
 */
#pragma once

#include "upkeep/retention/inventory.h"

typedef enum {
    KEPT_UNNAMED, /* the command does not concern it */
    KEPT_RETAINED,
    KEPT_FULL,
    KEPT_WINDOW,
    KEPT_DAILY,
    KEPT_WEEKLY,
    KEPT_MONTHLY,
    KEPT_YEARLY,
    KEPT_LATEST,
    KEPT_UNDAMAGED,
    KEPT_UNVERIFIED,
    KEPT_PERMANENT,
    KEPT_MARK_UNKNOWN,
    KEPT_BRANCH,
    KEPT_RUNNING,
    KEPT_HELD,
    KEPT_MIRROR,
    KEPT_PARENT,
    KEEP_REASON_COUNT,
} keep_reason;

/* The name in the report and its JSON, on which scripts rely. */
const char *keep_reason_name(keep_reason reason);

typedef struct retention_plan {
    const inventory *stock;
    instant now;       /* by this host's clock or the store's, whichever is behind */
    unsigned *reasons; /* for each backup, a bit for each keep_reason */
    wal_ranges needed_wal;
    bool expires_wal, clears_leftovers;
    lsn boundary;         /* the start of the oldest backup whose later WAL stays; 0 if there is none */
    strings targets;      /* the backups that must go, or the plan fails */
    bool gives_up_newest; /* on purpose, so no backup has to stand in for the targets */
} retention_plan;

retention_plan plan_new(const inventory *stock, instant now);
void plan_free(retention_plan *plan);

/* Keeps the backups and WAL that `request` asks for. */
typedef err *(*root_chooser)(retention_plan *plan, const void *request);

/* Fails if a sentinel is damaged, since what that backup needs is then unknown. */
MUST_USE err *plan_require_sentinels(const retention_plan *plan);
/* Also fails if the WAL cannot be made sense of, or if there are backups and none can be restored. */
MUST_USE err *plan_require_readable(const retention_plan *plan);

void plan_keep(retention_plan *plan, const stored_backup *backup, keep_reason reason);
/* Keeps the WAL from the backup on, along one timeline's ancestry or with NULL along all that it leads to. */
void plan_keep_wal_after(retention_plan *plan, const stored_backup *backup, const timeline *only);
bool plan_keeps_wal_from(const retention_plan *plan, const history *h, lsn from);
/* Keeps all that a restore of the present needs, on each of the inventory's kept timelines. */
void plan_keep_latest(retention_plan *plan);
/*
 * May be repeated once the inventory knows of more users, and only ever keeps more. Fails if it keeps a
 * target.
 */
MUST_USE err *plan_close(retention_plan *plan);

/* The newest restorable one that finished by `time`, on the timeline's ancestry unless that is NULL. */
const stored_backup *plan_newest_backup(const retention_plan *plan, const timeline *t, instant time,
                                        bool among_kept);

static inline unsigned plan_reasons(const retention_plan *plan, const stored_backup *backup)
{
    return plan->reasons[backup - plan->stock->backups.items];
}

static inline bool plan_removes_backup(const retention_plan *plan, const stored_backup *backup)
{
    return !backup->inherited && plan_reasons(plan, backup) == 0;
}

bool plan_removes_wal(const retention_plan *plan, const stored_wal *stored);
/* Whether it is what a failed backup or an interrupted removal left, and goes. */
bool plan_removes_leftover(const retention_plan *plan, const backup_folder *folder);
/* The WAL that the archive's record must call expired once the plan is carried out. */
void plan_expired_wal(const retention_plan *plan, wal_ranges *out);
