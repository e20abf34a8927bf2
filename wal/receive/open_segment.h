/* A segment that is checked and compressed as its bytes arrive, and is held in memory until it is stored. */
#pragma once

#include "wal/objects/stamp.h"

typedef struct draft draft;

/* `in_haste` trades size for speed, unless the user has chosen a higher level of compression. */
draft *draft_new(archive *a, cluster_identity cluster, timeline_id timeline, lsn start, bool in_haste);
sink draft_sink(draft *d);
/* The policy may change it from one segment to the next. */
codec draft_codec(const draft *d);
/* After the segment's last byte. */
MUST_USE err *draft_finish(draft *d, const wal_stamp *stamp);
/* The memory that it holds. */
size_t draft_size(const draft *d);
/* Succeeds once the archive has this WAL, from any writer. Other WAL under its name is ERR_CONFLICT. */
MUST_USE err *draft_store(const draft *d);
/* Accepts NULL. */
void draft_free(draft *d);

/* The error for a server whose WAL is not what the archive has of this segment. */
MUST_USE err *draft_disagreement(const archive *a, const char *segment);
