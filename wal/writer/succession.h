/*
 * Answers "which timeline is the cluster's?" and "may this server write?", for every command.
 *
 * Each promotion takes a higher timeline number, and the cluster is the timeline that was started last, or
 * the one that a later `resolve` chose. That holds only while the earlier timelines are silent. If one of
 * them commits after its successor began, both have commits that users were told of, and the archive is
 * split. Nothing then picks a side by itself, and only `resolve --keep` closes the split.
 */
#pragma once

#include "archive/terms.h"
#include "wal/timeline/timelines.h"

typedef VEC(timeline_id) timeline_ids;

typedef struct {
    timeline_id current; /* the cluster's, unless the archive is split; 0 if it has no timeline */
    timeline_ids
        sides; /* of an open split, ascending, each at its latest timeline (twins are one); otherwise empty */
    VEC(noted_split) overlaps; /* that make the split */
    timeline_id twins; /* that two primaries have written, of which it has only the first's WAL; else 0 */
    term_book book;
} succession;

/*
 * The tree needs its WAL unless it has a single timeline. WAL is read only of timelines that stored more
 * after their successor began. Free `out` after a failure too.
 */
MUST_USE err *succession_judge(archive *a, const timeline_tree *tree, succession *out);
/* The same where `s` is zeros but for its book, which the caller has loaded beside the tree. */
MUST_USE err *succession_judge_by_book(archive *a, const timeline_tree *tree, succession *s);
void succession_free(succession *s);
#define AUTO_SUCCESSION __attribute__((cleanup(succession_free)))

static inline bool succession_is_split(const succession *s)
{
    return s->sides.count > 0;
}

/* ERR_CONFLICT while the archive is split. */
MUST_USE err *succession_require_one(const succession *s);
/* ERR_CONFLICT if a primary on this timeline has been replaced or succeeded. A split alone does not count. */
MUST_USE err *succession_check_server(const succession *s, timeline_id id);

/*
 * The timelines to which nothing may remove the last way back: the cluster's, each side of a split, and any
 * other whose primary is alive. If it must ask, that takes a few seconds.
 */
MUST_USE err *succession_timelines_to_keep(archive *a, const timeline_tree *tree, const succession *s,
                                           timeline_ids *out);
/* ERR_CONFLICT if, since the tree was loaded, the cluster may have changed or another timeline has grown. */
MUST_USE err *succession_check_unchanged(archive *a, const timeline_tree *tree, const succession *s,
                                         const timeline_ids *kept);
/* Stores an open split. Call it before removing WAL, which may be all that shows the split. */
MUST_USE err *succession_remember(archive *a, const succession *s);

typedef struct {
    bool has_term;    /* without one, restores race, and the timeline's start is known only from its WAL */
    bool has_watcher; /* without one, a restore cannot learn that the primary is alive */
    bool has_stopped; /* as its last watcher said */
} writer_guards;

/* Of a timeline's primary. A watcher that has just been started gets `patience` seconds to appear. */
MUST_USE err *succession_find_guards(archive *a, timeline_id id, double patience, writer_guards *out);
