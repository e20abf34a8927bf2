/*
 * Decides whether one timeline went on committing after another began, which is what makes a split.
 *
 * The two were written by different hosts, whose clocks may disagree by hours. So each time is first
 * converted to the store's clock, with the offset that its writer recorded. WAL-G and wal-c 0.1 record no
 * offset, so for their WAL it is estimated from the times at which the store received it. Doubt counts as an
 * overlap: a false split costs a `resolve`, but a missed one costs commits.
 */
#pragma once

#include "archive/terms.h"
#include "wal/read/replay.h"

typedef struct {
    const timeline *timeline;
    const term *term; /* that began it, or that chose it; may be NULL */
} timeline_with_term;

/*
 * `*overlaps` says whether the predecessor has a commit that the successor lacks, made after that one began.
 */
MUST_USE err *timeline_overlaps(archive *a, const timeline_tree *tree, timeline_with_term predecessor,
                                timeline_with_term successor, bool *overlaps);

/* Where two ancestries part; LSN_NEVER if they are the same, and 0 if they have nothing in common. */
lsn timelines_shared_until(const timeline *a, const timeline *b);
/* The last commit in a stretch of a timeline on the path, across any holes. Zeros if there is none. */
MUST_USE err *timeline_last_commit(const wal_path *path, const timeline *t, wal_run within, wal_ending *out);
