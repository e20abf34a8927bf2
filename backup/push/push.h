/* Taking a backup of a running server. */
#pragma once

#include "backup/push/choice.h"
#include "backup/push/followers.h"

/* With only `origin` and `wal_timeout` set, this asks for a backup by the archive's policy. */
typedef struct {
    origin_request origin;
    double wal_timeout; /* seconds */
    double wal_limit;   /* seconds, however the archiver progresses; 0 is none */
    bool permanent;
    const json_t *user_data; /* may be NULL */
    bool spread_checkpoint;
    uint64_t part_size; /* 0 for the largest */
    bool no_resume;
    bool with_wal;               /* stream the WAL that it needs instead of waiting for the archiver */
    bool with_wal_if_unarchived; /* the same, but only from a primary whose archive_mode is off */
    backup_wishes wishes;
    backup_sharing sharing;
} backup_request;

typedef struct {
    backup_info backup;
    bool unchanged; /* `backup` was there already, and no WAL segment has been finished since */
    size_t file_count;
    uint64_t bytes_read;    /* of the cluster's files */
    uint64_t bytes_resumed; /* of those, what interrupted backups had stored already */
    backup_method method;   /* the one taken, never BACKUP_AUTO */
    char *reason;           /* for taking it; NULL if a full backup was asked for */
    err *lock_failure;      /* why Object Lock does not cover all that the backup needs; usually NULL */
    size_t followers;       /* how many of the other archives have it too */
} backup_result;

/*
 * Success means that the backup, and the WAL that makes it consistent, are durably in the archive. Damaged
 * pages are stored as they are and counted in the result. Free `out` after a failure too.
 */
MUST_USE err *backup_push(archive *a, const backup_request *request, backup_result *out);
void backup_result_free(backup_result *result);
