/*
 * Whether one timeline went on committing after another began, which is what makes a split.
 *
 * The two were written by different hosts, whose clocks may disagree by hours. So each time is first moved to
 * the store's clock, by the offset that its writer recorded. WAL-G and older versions record none, and for
 * them the times at which the store received their objects stand in. What is left in doubt counts as an
 * overlap: a false split costs a `resolve`, and a missed one costs commits.
 */
#pragma once

#include "archive/terms.h"
#include "wal/read/replay.h"

typedef struct {
    const timeline *timeline;
    const term *term; /* that began it, or that chose it; may be NULL */
} timeline_with_term;

/* `*overlaps` says whether the predecessor has a commit that the successor lacks, made after that one began.
 */
MUST_USE err *timeline_overlaps(archive *a, const timeline_tree *tree, timeline_with_term predecessor, timeline_with_term successor,
                                bool *overlaps);

/* Where two ancestries part; LSN_NEVER if they are the same, and 0 if they have nothing in common. */
lsn timelines_shared_until(const timeline *a, const timeline *b);
/* The last commit in a stretch of a timeline on the path, across any holes. Zeros if there is none. */
MUST_USE err *timeline_last_commit(const wal_path *path, const timeline *t, wal_run within, wal_ending *out);
