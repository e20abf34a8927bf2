/* Putting a segment together from its tails. Only what they hold without a hole counts. */
#pragma once

#include "wal/objects/tails.h"

/* How far the tails go on from `from` without a hole, within its segment. */
lsn tails_reach(const tail_list *tails, timeline_id timeline, lsn from, uint32_t segment_size);

typedef struct {
    timeline_id timeline;
    lsn from;
    lsn needed; /* the WAL must reach this far, which is past `from` */
    uint32_t segment_size;
} tail_span;

/* Lists the timeline's tails that end after `from`, in a branch's ancestor if that is where they are. */
MUST_USE err *tails_find(archive *a, const tail_span *span, tail_list *out);

/*
 * Streams the segment from `from` to its end: what the tails hold, and then zeros. If the whole segment is in
 * the archive by then, that supplies the rest. `found` is from `tails_find`, or NULL to look now.
 * ERR_NOT_FOUND comes only before the first byte.
 */
MUST_USE err *tails_assemble(archive *a, const tail_span *span, const tail_list *found, sink out);
