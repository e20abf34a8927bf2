/* Where a receiver resumes. It keeps no local state, so this is worked out from the archive. */
#pragma once

#include "base/hash.h"
#include "wal/receive/sender.h"

typedef struct {
    lsn removed_below; /* the server has said that it lacks the segment that ends here; else 0 */
    bool accept_gap;
} resume_request;

typedef struct {
    timeline_id timeline;
    lsn from;  /* the start of a segment */
    lsn until; /* where the segments of the next timeline begin, or LSN_NEVER */
    /* The archive holds the WAL up to here, which lies within one segment of `from`. */
    lsn stored;
    digest expected; /* of that WAL, to be compared with the server's (postgres/wal_digest.h) */
    /* Unless this is 0, it is a plain hash of the WAL from here on, as the last tail's note has it. */
    lsn hashed_from;
    bool after_gap;
} resume_point;

/*
 * Picks the first WAL that the archive lacks near its head, so that the receiver fills holes and opens none.
 * On the way it finishes what a killed receiver left: segments that are complete as tails, and tails of whole
 * segments. Lost WAL at the head is ERR_CORRUPT, unless accepted.
 */
MUST_USE err *resume_find(archive *a, wal_sender *sender, const resume_request *request, resume_point *out);
