/* The few figures by which an archive is watched. */
#pragma once

#include "backup/inspect/status.h"
#include "postgres/session.h"

/* The server to compare the archive with: the one `connection` names, or else the data directory's. */
typedef struct {
    connection_config connection;
    const char *data_directory; /* may be NULL */
} watched_server;

/* Along the server's timeline, or without a server the newest. Times are 0 if there is no such thing. */
typedef struct {
    instant measured;
    instant last_backup;            /* the end of the newest that can be restored */
    instant window_from, window_to; /* the latest stretch to which it can be recovered */
    uint64_t gaps, stored_bytes;

    bool has_server, reached_server;
    uint64_t lag_bytes; /* if the server was reached */
    /*
     * The age of the oldest commit that recovery would not reach. Unless `lag_is_exact`, it is the most that
     * this can be, which grows on a quiet cluster too, and is infinite if the archive has no WAL.
     */
    double lag_seconds;
    bool lag_is_exact;
} archive_health;

/* `status_load`, and its figures. `server` may be NULL; one that cannot be asked is only a warning. */
MUST_USE err *health_load(archive *a, const watched_server *server, archive_status *status,
                          archive_health *out);

/* Each is NULL if the limit, in seconds, is kept. */
MUST_USE err *health_check_lag(const archive_health *health, double limit);
MUST_USE err *health_check_backup_age(const archive_health *health, double limit);
