/* The archive's timelines as a tree, and the WAL present on each. */
#pragma once

#include "wal/objects.h"
#include "wal/ranges.h"

/*
 * How many segments, counting the one the server asked for, are uploaded at once. A node that dies can
 * leave a hole this close to the archive's newest segment, and such a hole is the archive's end. Readers
 * rely on the number, so it is part of the format.
 */
#define UPLOAD_AHEAD_WINDOW 8

/* Consecutive whole segments. */
typedef struct {
    lsn begin, end;
} wal_run;

typedef struct {
    timeline_id id;
    bool has_history_file;
    /* From its history file or else a descendant's; with neither, it has no ancestors. */
    history history;
    VEC(wal_run) runs;
    VEC(lsn) partials; /* where its .partial segments start */
    /* For each segment that is not whole, what its tails hold from its start on (wal/tail/objects.h). */
    VEC(wal_run) tails;
    lsn last_tail_end; /* of any tail, even one beyond a hole; 0 if there is none */
    /* Of the archive's own objects. The time is for display only. */
    uint64_t stored_bytes;
    instant last_stored;
    lsn ends_at; /* a branch's fork, if the timeline is inherited; else LSN_NEVER */
} timeline;

typedef struct {
    uint32_t segment_size;
    VEC(timeline) timelines; /* ascending */
    wal_ranges expired;      /* what is missing on purpose; loaded with the WAL, if that can have a gap */
} timeline_tree;

typedef enum {
    TIMELINES_ONLY, /* a few requests per timeline; `runs`, `partials` and `tails` stay empty */
    TIMELINES_WITH_WAL,
} timeline_detail;

MUST_USE err *timeline_tree_load(archive *a, timeline_detail detail, timeline_tree *out);
/* The same for a loaded branch whose parent's tree is at hand. */
MUST_USE err *timeline_tree_load_branch(archive *a, timeline_detail detail, const timeline_tree *parent,
                                        timeline_tree *out);
void timeline_tree_free(timeline_tree *tree);
/* NULL if the archive shows no trace of it. */
timeline *timeline_tree_find(const timeline_tree *tree, timeline_id id);
/* Returns the timeline, adding it with no ancestors and no WAL if it is new. Moves the others. */
timeline *timeline_tree_add(timeline_tree *tree, timeline_id id);
/* Segments must come in order. */
void timeline_add_segment(timeline *t, lsn start, uint32_t segment_size);

/* From its first WAL to its last, in segments or tails, holes included. Zeros if it has none. */
wal_run timeline_extent(const timeline *t);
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

/* How far recovery along an ancestry gets from a starting point. */
typedef struct {
    lsn end;      /* all WAL from the starting point's segment up to here is present */
    lsn resumes;  /* the start of the next segment present beyond `end`; 0 if there is none */
    lsn head;     /* the end of the last WAL present */
    bool gap;     /* what lies beyond `end` is more than uploads that were under way can explain */
    bool expired; /* the gap is there on purpose */
} wal_reach;

wal_reach timeline_reach(const timeline_tree *tree, const history *h, lsn from);

/* Whether a segment at `later` shows that the one at `missing` was lost rather than still on its way. */
static inline bool wal_gap_is_proven(lsn missing, lsn later, uint32_t segment_size)
{
    return later > missing && (later - missing) / segment_size >= UPLOAD_AHEAD_WINDOW;
}
