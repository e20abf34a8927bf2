/* A segment that is checked and compressed as its bytes arrive, and is held in memory until it is stored. */
#pragma once

#include "wal/objects/stamp.h"

typedef struct open_segment open_segment;

/* `in_haste` trades size for speed, unless the user has chosen a higher level of compression. */
open_segment *open_segment_new(archive *a, cluster_identity cluster, timeline_id timeline, lsn start,
                               bool in_haste);
sink open_segment_sink(open_segment *segment);
/* The policy may change it from one segment to the next. */
codec open_segment_codec(const open_segment *segment);
/* After the segment's last byte. */
MUST_USE err *open_segment_finish(open_segment *segment, const wal_stamp *stamp);
/* The memory that it holds. */
size_t open_segment_size(const open_segment *segment);
/* Succeeds once the archive has this WAL, from any writer. Other WAL under its name is ERR_CONFLICT. */
MUST_USE err *open_segment_store(const open_segment *segment);
/* The same in its archive or in one of that archive's mirrors. */
MUST_USE err *open_segment_store_in(const open_segment *segment, archive *a);
/* Accepts NULL. */
void open_segment_free(open_segment *segment);

/* The error for a server whose WAL is not what the archive has of this segment. */
MUST_USE err *open_segment_disagreement(const archive *a, const char *segment);
