/*
 * A running backup's claim on its name, kept in the archive. Two backups of an idle standby start in the
 * same segment and so want the same name.
 */
#pragma once

#include "base/timer.h"
#include "wal/archive.h"

#define LEASE_RENEWAL_SECONDS 30

typedef struct lease lease;

/*
 * ERR_CONFLICT if a live job holds it. Also abandons the unfinished uploads of backups that have died.
 * `reads` names the backup whose chain the job builds on, or is NULL.
 */
MUST_USE err *lease_acquire(archive *a, const char *backup, const char *reads, lease **out);
/* The right to remove from the archive, which one job has at a time. ERR_CONFLICT if a live one does. */
MUST_USE err *lease_acquire_expiry(archive *a, lease **out);
/* ERR_CONFLICT if another job has taken it over, after which nothing under the name is ours. */
MUST_USE err *lease_check(const lease *l);
/* Renews the lease until `t` is stopped. Losing it fails `group`. */
void lease_keep(lease *l, timer *t, task_group *group);
/* Runs `work` in a group that fails if the lease is lost; then releases and frees it, even if cancelled. */
MUST_USE err *lease_work_under(lease *l, err *(*work)(void *context, const lease *own), void *context);
/* Gives the name up. A lease that is only freed runs out by itself, and its uploads are then cleared. */
MUST_USE err *lease_release(lease *l);
void lease_free(lease *l);
bool lease_has_key(const lease *l, const char *key);

typedef struct {
    char *backup, *reads;
    bool live;
} leased_job;
typedef VEC(leased_job) leased_jobs;

/* Appends the jobs that hold a backup's name, or died holding one. Free `out` after a failure too. */
MUST_USE err *leases_list(archive *a, leased_jobs *out);
void leased_jobs_free(leased_jobs *jobs);
