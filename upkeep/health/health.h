/*
 * The one verdict on an archive, for `check`, `status` and the metrics. It fails if a restore now would not
 * bring back what the user expects, and warns of what may come to that.
 */
#pragma once

#include "upkeep/health/conditions.h"
#include "upkeep/health/fill.h"
#include "upkeep/health/mirrors.h"
#include "upkeep/health/server_view.h"
#include "upkeep/inspect/status.h"

typedef struct {
    watched_server server; /* one that cannot be asked is only a warning */
    bool ignores_server;
    const char *slot;               /* the receiver's, if the settings name one */
    double archiver_patience;       /* seconds for which the archiver may make no progress */
    double watcher_patience;        /* seconds for a watcher that may have just been started */
    bool may_precede_first_backup;  /* an archive that never had a backup is then only a warning */
    double max_lag, max_backup_age; /* seconds; negative for no limit */
} health_request;

/* Along the timeline of the named primary, or else the cluster's. Times are 0 if there is no such thing. */
typedef struct {
    conditions conditions;

    instant measured;
    instant last_backup;            /* the end of the newest that can be restored */
    instant window_from, window_to; /* the latest stretch to which it can be recovered */
    uint64_t gaps, stored_bytes, holds;
    fill_view fill; /* of the named data directory */
    mirror_healths mirrors;

    bool has_server, reached_server;
    uint64_t lag_bytes; /* if the server was reached */
    /*
     * The age of the oldest commit that recovery would not reach. Unless `lag_is_exact`, it is the most that
     * this can be, which grows on a quiet cluster too, and is infinite if the archive has no WAL.
     */
    double lag_seconds;
    bool lag_is_exact;
} archive_health;

/*
 * `status_load` with the failover storages, and the verdict on it. An error means that the archive could not
 * be read. Free `status` and `out->conditions` after a failure too.
 */
MUST_USE err *health_judge(archive *a, const health_request *request, archive_status *status,
                           archive_health *out);
/* For a caller that wants only the figures. `out->conditions` has no texts, and needs no freeing. */
MUST_USE err *health_load(archive *a, const watched_server *server, archive_status *status,
                          archive_health *out);
