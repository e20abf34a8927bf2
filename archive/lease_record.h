/*
 * What a lease or a hold stores, and whether its holder is still there.
 *
 * No two hosts' clocks are compared. A record lasts for its `seconds` from the time that the store stamped
 * on it, and that is measured by the store's own clock.
 */
#pragma once

#include "archive/archive.h"
#include "base/json.h"

#define LEASE_FOLDER OWN_FOLDER "leases/"
#define BACKUP_LEASES LEASE_FOLDER "backup-"
/*
 * Holds share the prefix of backups' leases, so that any credentials that may write those may write these,
 * and any job that respects those respects these.
 */
#define HOLD_PREFIX BACKUP_LEASES "reader-"
/* These are no jobs, and archive/fill_hold.h reads them. */
#define FILL_HOLD_PREFIX HOLD_PREFIX "fill-"
#define LEASE_SECONDS 600
#define LONGEST_LEASE_SECONDS (366 * 24 * 3600)

typedef enum {
    JOB_WRITES,      /* it makes or removes the backup */
    JOB_READS,       /* the backup, and the WAL from its start on */
    JOB_READS_ALL,   /* all backups and WAL from the segment in the name on */
    JOB_REPLAYS_WAL, /* a server, from the segment in the name on */
} job_kind;

typedef struct {
    char *backup, *reads; /* `backup` is NULL for an expiry, or if the record is unreadable */
    bool live;
    job_kind kind;
    char *key;
    char *holder;  /* for messages */
    instant until; /* by the store's clock */
} leased_job;
typedef VEC(leased_job) leased_jobs;

/* The time by the store's clock. Call it after a request, since a store may learn that from replies. */
instant archive_now(archive *a);

/*
 * Takes `backup`, `reads` and `kind` from the job. Except for JOB_REPLAYS_WAL, other jobs on this host take
 * the record for dead as soon as this process has ended.
 */
void lease_record_encode(const leased_job *job, unsigned seconds, buf *out);
/* Appends nothing if the object has gone since it was listed. */
MUST_USE err *lease_record_load(archive *a, const store_object *listed, leased_jobs *out);
/* A copy of the member; NULL unless it can be a backup's name. */
char *lease_record_backup(const json_t *record, const char *member);
void leased_jobs_free(leased_jobs *jobs);
#define AUTO_LEASED_JOBS __attribute__((cleanup(leased_jobs_free)))
