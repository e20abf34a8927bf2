/* The archive's segments by name alone, as WAL-G's `wal-show` and `wal-verify` report them. */
#pragma once

#include "backup/catalog/lineage.h"
#include "postgres/session.h"

/* The lineage model with its WAL. A place with no WAL and no backup gives an empty one. Always free it. */
MUST_USE err *segments_load(archive *a, lineage *out);

typedef struct {
    timeline_id timeline;
    lsn position;
} wal_head;

/* Where a primary writes, or how far a standby has replayed. */
MUST_USE err *segments_ask_server(const char *data_directory, const connection_config *config, wal_head *out);

typedef enum { SEGMENTS_FOUND, SEGMENTS_DELAYED, SEGMENTS_UPLOADING, SEGMENTS_LOST } segments_state;
typedef enum { VERDICT_OK, VERDICT_WARNING, VERDICT_FAILURE } segments_verdict;

typedef struct {
    wal_range range;
    segments_state state;
} segment_stretch;

typedef struct {
    wal_head head;
    const char *backup; /* where to start; NULL is the oldest that leads to the head */
    unsigned delayed;   /* so many before the head may be missing while none of them is there */
    unsigned uploading; /* and so many before those */
} integrity_request;

typedef struct {
    segments_verdict verdict;
    VEC(segment_stretch) stretches; /* oldest first, up to the segment that the head is in */
} integrity_report;

/* Free the stretches after a failure too. */
MUST_USE err *segments_check_integrity(const lineage *model, const integrity_request *request,
                                       integrity_report *out);
/* Compares the server's timeline with the archive's highest, which is 0 if it has none. */
segments_verdict segments_check_timeline(const lineage *model, timeline_id current, timeline_id *highest);
