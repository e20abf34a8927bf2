/*
 * A head is where a timeline's archived WAL ended at some moment. WAL that arrives beyond it proves that a
 * server is alive, which is the only sign of a server that has no watcher. If none arrives, that proves
 * nothing.
 */
#pragma once

#include "archive/terms.h"
#include "wal/timeline/timelines.h"

/* Appends a head for each timeline that has WAL, and for the newest in any case. */
void heads_of_tree(const timeline_tree *tree, timeline_heads *out);
/* ERR_CONFLICT if timeline `followed` or the newest has grown, or if a newer one has appeared. */
MUST_USE err *heads_check(archive *a, const timeline_heads *heads, timeline_id followed);
/* ERR_CONFLICT if this one timeline has grown. */
MUST_USE err *heads_check_timeline(archive *a, timeline_head head);
/* ERR_CONFLICT if the archive has a file of a timeline above `newest`. */
MUST_USE err *heads_check_no_newer(archive *a, timeline_id newest);
