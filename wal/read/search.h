/*
 * Two ways to search a long stretch of WAL: bisecting, which reads little of it, and scanning it in parallel.
 */
#pragma once

#include "wal/read/replay.h"

typedef enum { PROBE_SILENT, PROBE_BEFORE, PROBE_AFTER } probe_verdict;
/* Whether a record shows that it lies before or after what is sought. Most records show neither. */
typedef probe_verdict (*wal_probe)(const void *sought, const wal_record *record);

/* Gives the last segment whose first record with a verdict is PROBE_BEFORE, or else the first segment. */
MUST_USE err *wal_bisect(const wal_path *path, lsn from, lsn until, wal_probe probe, const void *sought,
                         lsn *start);
/* A probe for an instant, by the times of commits and aborts. */
probe_verdict wal_probe_time(const void *time, const wal_record *record);
/* A probe for the moment at which a 32-bit xid was assigned. */
probe_verdict wal_probe_xid(const void *xid, const wal_record *record);
/* Gives a segment, from `from`'s on, before which no transaction still open at `segment` has written. */
MUST_USE err *wal_find_open_transactions(const wal_path *path, lsn from, lsn segment, lsn *start);

/* What one reader takes at a time. Each chunk also reads the start of the next, to finish its last record. */
#define LARGEST_CHUNK_SEGMENTS 8
/* How many readers of WAL can run at once. */
unsigned wal_scan_width(const archive *a);

/* A stretch is cut into chunks, which are read at once, each into a state of its own that starts as zeros. */
typedef struct {
    const char *activity; /* for the progress bar */
    bool backward;
    unsigned largest_chunk; /* in segments; 0 is LARGEST_CHUNK_SEGMENTS */
    size_t state_size;
    void *context;
    /* On any thread. It must not change `context`. */
    err *(*visit)(const void *context, void *state, const wal_record *record);
    /* On the calling thread, chunk by chunk in the scan's direction. It may return `replay_enough()`. */
    err *(*merge)(void *context, void *state);
    void (*free_state)(void *state); /* may be NULL */
} wal_scan;

MUST_USE err *wal_scan_run(const wal_path *path, lsn from, lsn until, const wal_scan *scan);
