/*
 * Where the archive's WAL ends. WAL that arrives beyond the heads proves that a server is alive, which is all
 * that can be known of one whose hooks run no watcher. That none arrives proves nothing.
 */
#pragma once

#include "archive/terms.h"
#include "wal/timeline/timelines.h"

/* Appends a head for each timeline that has WAL, and for the newest in any case. */
void heads_of_tree(const timeline_tree *tree, timeline_heads *out);
/* ERR_CONFLICT if timeline `followed` or the newest has grown, or if a newer one has appeared. */
MUST_USE err *heads_check(archive *a, const timeline_heads *heads, timeline_id followed);
/* The parts of that. */
MUST_USE err *heads_check_timeline(archive *a, timeline_head head);
MUST_USE err *heads_check_no_newer(archive *a, timeline_id newest);
