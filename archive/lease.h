/*
 * A job's sole right to a backup's name, or to remove from the archive. Two backups of an idle standby start
 * in the same segment and so want the same name.
 */
#pragma once

#include "archive/lease_record.h"
#include "base/timer.h"

#define LEASE_RENEWAL_SECONDS 30

typedef struct lease lease;

/*
 * ERR_CONFLICT if a live job holds it. Also abandons the unfinished uploads of backups that have died.
 * `reads` names the backup whose chain the job builds on, or is NULL.
 */
MUST_USE err *lease_acquire(archive *a, const char *backup, const char *reads, lease **out);
/*
 * The right to remove a backup's objects, or with NULL to expire, which one job has at a time. Removing must
 * work in a full store. So if the lease does not fit, it is granted as long as no other job holds it, and is
 * stored once there is room.
 */
MUST_USE err *lease_acquire_to_remove(archive *a, const char *backup, lease **out);
/* ERR_CONFLICT if another job has taken it over, or may have. The caller must then leave the name alone. */
MUST_USE err *lease_check(const lease *l);
/* Renews the lease until `t` is stopped. Losing it fails `group`. */
void lease_keep(lease *l, timer *t, task_group *group);
/* Runs `work` in a group that fails if the lease is lost; then releases and frees it, even if cancelled. */
MUST_USE err *lease_work_under(lease *l, err *(*work)(void *context, const lease *own), void *context);
/*
 * Removes only this job's own claim. A lease that is freed without this runs out by itself, and a later job
 * then abandons its uploads.
 */
MUST_USE err *lease_release(lease *l);
void lease_free(lease *l);
bool lease_has_key(const lease *l, const char *key);

/*
 * Appends the jobs that hold a backup's name or read from the archive, including dead ones. Free `out` after
 * a failure too.
 */
MUST_USE err *leases_list(archive *a, leased_jobs *out);
