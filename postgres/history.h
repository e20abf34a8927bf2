/* A timeline's ancestry, as its history file gives it. */
#pragma once

#include "base/buf.h"
#include "base/mem.h"
#include "postgres/lsn.h"

#define HISTORY_FILE_LIMIT (16 * MIB)
#define HISTORY_MOST_ANCESTORS 10000

/* The stretch of WAL, from `begin` up to `end`, that an ancestry takes from one timeline. */
typedef struct {
    timeline_id timeline; /* first, for `timeline_id_compare` */
    lsn begin, end;
} history_span;

/* Oldest first. The last span is the timeline's own, and ends at LSN_NEVER. */
typedef VEC(history_span) history;

/* Empty text gives a timeline with no ancestors. */
MUST_USE err *history_parse(timeline_id timeline, const buf *text, history *out);
void history_free(history *h);
#define AUTO_HISTORY __attribute__((cleanup(history_free)))

static inline timeline_id history_timeline(const history *h)
{
    return VEC_LAST(h)->timeline;
}

/* NULL if `timeline` is not in the ancestry. */
const history_span *history_find(const history *h, timeline_id timeline);
/*
 * The timeline whose file recovery reads for the segment at `start`: the newest that has begun by the
 * segment's end, since a timeline's first file starts with a copy of its parent's WAL.
 */
timeline_id history_segment_owner(const history *h, lsn start, uint32_t segment_size);
