/* Rebuilding a server from the archive. */
#pragma once

#include "backup/unpack/unpack.h"
#include "recovery/host/findings.h"
#include "recovery/plan/request.h"

typedef enum {
    SERVER_PLANNED,
    SERVER_STOPPED,
    SERVER_PAUSED,
    SERVER_FOLLOWING,
    SERVER_PROMOTED
} server_state;

typedef struct restore_result {
    /* The plan. */
    char *directory;
    backup_info backup;
    timeline_id followed;
    lsn end;
    uint64_t segment_count;
    data_arrival data;
    char *branch;           /* that it writes to, if any */
    char *writes_to;        /* the archive's location; NULL for a copy */
    wal_ending ending;      /* what was or will be replayed last */
    strings missing;        /* what does not come back */
    host_findings findings; /* of its configuration on this host */
    /* For a request with forced settings: what a restore without them would meet here. */
    host_findings real_findings;
    label port; /* "" if it is not known yet, or is Patroni's to choose */

    /* The outcome. */
    server_state state;
    unpack_totals totals;
    double download_seconds, replay_seconds;
    timeline_id timeline; /* the new one if promoted, else the one followed */
} restore_result;

/* Called once the plan is proven, before any download. The ending is not known yet, except in a dry run. */
typedef void (*plan_announcer)(const restore_request *request, const restore_result *planned);

/* Free `out` after a failure too. */
MUST_USE err *restore(archive *a, const restore_request *request, plan_announcer announce,
                      restore_result *out);
void restore_result_free(restore_result *result);
