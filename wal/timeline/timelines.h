/*
 * The archive's timelines as a tree, and the WAL that is present on each. It is built from listings and
 * history files, and answers where a recovery finds each segment and how far it gets. A branch's tree
 * includes its parent's timelines up to the fork.
 */
#pragma once

#include "archive/wal_objects.h"
#include "postgres/wal_ranges.h"
#include "wal/objects/tails.h"

/* Consecutive whole segments. */
typedef struct {
    lsn begin, end;
} wal_run;

/* What the objects that follow a hole say of it (wal/timeline/gap_evidence.h). */
typedef struct {
    wal_run hole;
    lsn whole_until;  /* the furthest that any of their stamps or marks calls stored */
    bool is_recorded; /* each stamp that was read says what was in flight */
    bool unarchived;  /* a backup brought one from a cluster that does not archive */
    bool has_arrived; /* the hole's first WAL was stored while the archive was listed */
} hole_evidence;

/* What wal/timeline/gaps.h needs to know of a backup. */
typedef struct {
    timeline_id timeline, finish_timeline;
    lsn start, finish;
    bool unarchived, from_standby;
} backup_extent;

typedef struct {
    timeline_id id; /* first, for `timeline_id_compare` */
    bool has_history_file;
    /* From its history file or else a descendant's; with neither, it has no ancestors. */
    history history;
    VEC(wal_run) runs;
    VEC(lsn) partials; /* where its .partial segments start */
    /* For each segment that is not whole, what its tails hold from its start on (wal/objects/tails.h). */
    VEC(wal_run) tails;
    lsn last_tail_end; /* of any tail, even one beyond a hole; 0 if there is none */
    /* Of the archive's own objects. The time is for display only. */
    uint64_t stored_bytes;
    instant last_stored;
    lsn ends_at; /* a branch's fork, if the timeline is inherited; else LSN_NEVER */

    /* For wal/timeline/gaps.h. Each list ascends. */
    tail_list last_tails; /* of each segment that is not whole, the tail that ends last */
    VEC(lsn) whole_marks;
    VEC(lsn) minimal; /* the records that are known to set wal_level = minimal */
    VEC(hole_evidence) evidence;
    lsn deleted_until; /* it is known to have had segments from its head to here; 0 if none is known */
} timeline;

typedef struct {
    uint32_t segment_size;
    VEC(timeline) timelines;    /* ascending */
    wal_ranges expired;         /* what is missing on purpose; loaded with the WAL, if that can have a gap */
    VEC(backup_extent) backups; /* by position; whoever knows the backups fills it */
} timeline_tree;

typedef enum {
    TIMELINES_ONLY, /* a few requests per timeline; `runs`, `partials` and `tails` stay empty */
    TIMELINES_WITH_WAL,
} timeline_detail;

MUST_USE err *timeline_tree_load(archive *a, timeline_detail detail, timeline_tree *out);
/* The same for a loaded branch whose parent's tree is at hand. */
MUST_USE err *timeline_tree_load_branch(archive *a, timeline_detail detail, const timeline_tree *parent,
                                        timeline_tree *out);
/* Adds listed objects to a tree, tails last. Each list must follow what the tree has of its timelines. */
void timeline_tree_add_listed(timeline_tree *tree, const wal_objects *objects, const wal_marks *marks,
                              const tail_list *tails);
void timeline_tree_free(timeline_tree *tree);
#define AUTO_TIMELINE_TREE __attribute__((cleanup(timeline_tree_free)))
/* NULL if the archive shows no trace of it. */
timeline *timeline_tree_find(const timeline_tree *tree, timeline_id id);
/* Returns the timeline, adding it with no ancestors and no WAL if it is new. Moves the others. */
timeline *timeline_tree_add(timeline_tree *tree, timeline_id id);
/* Segments must come in order. */
void timeline_add_segment(timeline *t, lsn start, uint32_t segment_size);
void timeline_add_minimal(timeline *t, lsn record);

/* From its first WAL to its last, in segments or tails, holes included. Zeros if it has none. */
wal_run timeline_extent(const timeline *t);
/* How far it is known to have had WAL, whether or not that is still there. */
lsn timeline_known_end(const timeline *t);
/*
 * How far it holds the segment at `start` without a hole: to its end, as far as its tails go, or not at all.
 */
lsn timeline_held_until(const timeline *t, lsn start, uint32_t segment_size);
/*
 * The start of its first whole segment from `start` on, or else of the last with tails; 0 if there is none.
 */
lsn timeline_resumes(const timeline *t, lsn start);
/* Where the last of its successors leaves it; 0 if it has none. */
lsn timeline_last_fork(const timeline_tree *tree, const timeline *t);

/* The name of the file that recovery along this ancestry asks for to read `position`. */
label timeline_segment_name(const timeline_tree *tree, const history *h, lsn position);

/* Where recovery finds the WAL of one segment. */
typedef struct {
    timeline_id timeline; /* 0 if nowhere */
    bool partial;
    /*
     * The segment's end; or a fork inside it, if this is an ancestor's file standing in for a missing one; or
     * where its tails end.
     */
    lsn usable_until;
    bool tails;
} segment_source;

segment_source timeline_segment_source(const timeline_tree *tree, const history *h, lsn start);

/* The verdicts of wal/timeline/gaps.h. */
typedef enum {
    GAP_NONE,
    GAP_IN_FLIGHT,    /* its sender was not done with it, and may still send it */
    GAP_ABANDONED,    /* nobody will send it or needs it: it was in flight at a failover, or never archived */
    GAP_EXPIRED,      /* removed on purpose */
    GAP_LOST,         /* it should be there */
    GAP_UNREPLAYABLE, /* it is there, but was written with wal_level = minimal */
} gap_kind;

/* How far recovery along an ancestry gets from a starting point. */
typedef struct {
    lsn end;       /* all WAL from the starting point's segment up to here is present and can be replayed */
    lsn resumes;   /* the start of the next segment present beyond `end`; 0 if there is none */
    lsn head;      /* the end of the last WAL present */
    gap_kind kind; /* of what lies at `end` */
    bool gap;      /* it is lost, expired or unreplayable, so `end` is not the archive's end */
    bool expired;
} wal_reach;

wal_reach timeline_reach(const timeline_tree *tree, const history *h, lsn from);
