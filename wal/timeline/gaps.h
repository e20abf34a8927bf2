/*
 * Decides, for every command, what it means that a stretch of WAL is missing or cannot be replayed.
 *
 * PostgreSQL takes a missing segment for the end of the WAL, so a hole that is wrongly called harmless
 * silently loses every later commit. A hole that is wrongly called a loss stops the restore of a node that
 * merely died while uploading. The verdict therefore rests on records: what expiry removed, the senders'
 * stamps and marks (wal/objects/stamp.h), a versioned bucket's delete markers, and what a running server
 * says. WAL from WAL-G or wal-c 0.1 has no such records, and there a hole counts as in flight if it is near
 * the timeline's end.
 *
 * Nothing here makes a request. Loading a tree reads the records that its holes need
 * (wal/timeline/gap_evidence.h).
 */
#pragma once

#include "wal/timeline/timelines.h"

/* What a running server says of itself. Ask it before the archive is listed. */
typedef struct {
    const history *history;
    /* It will still send all WAL from here on, and none before: its oldest unarchived or its open segment. */
    lsn sends_from;
} live_server;

typedef struct {
    gap_kind kind;
    /* Whole segments. If it is unreplayable, from the record that makes it so to the end of that segment. */
    wal_range range;
    bool is_presumed; /* there is no record, so its distance from the head has decided */
    bool is_bridged;  /* a later backup restores what follows it; set by backup/catalog/gaps.h */
} wal_gap;
typedef VEC(wal_gap) gap_list;
void gap_list_free(gap_list *gaps);
#define AUTO_GAPS __attribute__((cleanup(gap_list_free)))

/* The verdict on the WAL that the timeline lacks from `position` on. `live` may be NULL. */
wal_gap gap_judge(const timeline_tree *tree, const timeline *t, lsn position, const live_server *live);

/*
 * Appends the timeline's gaps of every kind, in order. They lie between its first WAL, or with `from_fork`
 * its own beginning, and the last that it is known to have had.
 */
void gaps_of_timeline(const timeline_tree *tree, const timeline *t, bool from_fork, const live_server *live,
                      gap_list *out);

/* Whether it is a fault: commits that the archive should bring back lie in it or behind it. */
static inline bool gap_is_damage(gap_kind kind)
{
    return kind == GAP_LOST || kind == GAP_UNREPLAYABLE;
}

/* A clause such as "WAL segment X is lost", for the caller to free. */
char *gap_describe(const timeline_tree *tree, const wal_gap *gap);
/* An ERR_CORRUPT that says why recovery along the ancestry gets no further than `reach`. It has no hint. */
MUST_USE err *gap_error(const timeline_tree *tree, const history *h, const wal_reach *reach);
/* The same for a record that sets wal_level = minimal. */
MUST_USE err *unreplayable_error(timeline_id id, lsn record, uint32_t segment_size);

/* These two are for wal/timeline/gap_evidence.h. */

/* Whether all that follows the segment could have been under way together with it. */
bool hole_is_near_head(const timeline *t, lsn start, uint32_t segment_size);
/* Adds the segments that the timeline lacks, up to `until` or the last WAL that it is known to have had. */
void timeline_holes(const timeline_tree *tree, const timeline *t, bool from_fork, lsn until, wal_ranges *out);
