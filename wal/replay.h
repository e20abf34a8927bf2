/* Reads archived WAL the way recovery along one ancestry would see it. */
#pragma once

#include "postgres/wal_reader.h"
#include "wal/timelines.h"

/* Streams a segment from its source, with zeros in place of whatever lies past `usable_until`. */
MUST_USE err *replay_segment(archive *a, segment_source source, lsn start, uint32_t segment_size, sink out);

/* Visits the records that start in the segment of `from` or later, and end by `until`. */
MUST_USE err *replay_records(archive *a, const timeline_tree *tree, const history *h, lsn from, lsn until,
                             const wal_visitor *visitor);

typedef struct {
    bool found;
    lsn position;
    instant time;
    lsn searched_from;
} last_commit;

/* Looks back from `until` through a few segments, as far as they are present. */
MUST_USE err *replay_last_commit(archive *a, const timeline_tree *tree, const history *h, lsn until,
                                 last_commit *out);
