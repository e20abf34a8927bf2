/* Taking a full backup of a running server on this host. */
#pragma once

#include "backup/format/sentinel.h"
#include "postgres/session.h"

typedef struct {
    const char *data_directory;
    const char *settings_path; /* holds secrets, so it is left out; may be NULL */
    connection_config connection;
    double wal_timeout; /* seconds */
    bool permanent;
    bool spread_checkpoint;
} backup_request;

typedef struct {
    backup_info backup;
    bool unchanged; /* `backup` was there already, and no WAL segment has been finished since */
    size_t file_count;
} backup_result;

/*
 * Success means that the backup, and the WAL that makes it consistent, are durably in the archive. Damaged
 * pages are stored as they are and counted in the result. Free `out->backup` after a failure too.
 */
MUST_USE err *backup_push(archive *a, const backup_request *request, backup_result *out);
