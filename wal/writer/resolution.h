/* Showing a person the sides of a split, and recording which of them is the cluster. */
#pragma once

#include "wal/read/replay.h"
#include "wal/writer/succession.h"

typedef struct {
    timeline_id timeline;
    server_place server;
    bool may_be_running; /* its primary has not said that it stopped */
    bool is_replaced;    /* by a deliberate term */
    lsn parts_at;        /* from here on, some other side lacks its WAL; LSN_NEVER if there is no other */
    lsn head;
    /* Its last commit from `parts_at` on, by its own host's clock. Zeros if it has none. */
    lsn last_commit;
    instant last_commit_time;
    bool is_unreadable; /* so its last commit is not known */
} split_side;

typedef struct {
    bool was_split;
    timeline_id twins;   /* that two primaries had written; else 0 */
    timeline_id cluster; /* after any choice; 0 while the split stays open */
    bool has_changed;    /* a resolution was recorded */
    /* The sides of the split. Without one, the cluster, and the timeline that was chosen instead. */
    VEC(split_side) sides;
} resolution;

/*
 * With `keep` above 0, makes that timeline the cluster's and replaces the primary of every other. No WAL is
 * removed, so the choice can be changed until an expiry runs. Free `out` after a failure too.
 */
MUST_USE err *resolve(archive *a, timeline_id keep, resolution *out);
void resolution_free(resolution *r);
