/*
 * The receiver's uploads, and how far they have made the archive whole. One thread calls these functions, and
 * only the last two wait for the store.
 */
#pragma once

#include "wal/objects/tails.h"
#include "wal/receive/counters.h"
#include "wal/receive/fence.h"
#include "wal/receive/open_segment.h"

typedef struct {
    archive *archive;
    timeline_id timeline;
    uint32_t segment_size;
    lsn stored; /* to begin with */
    receive_counters *counters;
    void (*wake)(void *context); /* called on any thread when `shipper_poll` has news */
    void *context;
    primary_fence *fence; /* checked after each upload; may be NULL */
    uint64_t system_id;
} shipper_config;

typedef struct shipper shipper;

/* An upload that fails for good cancels the calling thread, until `shipper_end` returns the cause. */
shipper *shipper_new(const shipper_config *config);

/* `arrived` is when the receiver got the oldest byte that no earlier upload holds. */
MUST_USE err *shipper_add_tail(shipper *s, lsn begin, lsn end, const void *wal, instant arrived);
/*
 * Finishes a segment that has its last byte, and on success takes it over. `finished` is for its stamp
 * (wal/objects/stamp.h), or 0. If it `has_tails`, they are removed once it is stored.
 */
MUST_USE err *shipper_add_segment(shipper *s, open_segment *segment, lsn start, instant finished,
                                  bool has_tails, instant arrived);

typedef struct {
    lsn stored;
    instant unstored_since; /* 0 if every upload is covered by `stored` */
    lsn oldest_segment;     /* the start of the first that is not stored yet, or LSN_NEVER */
    size_t bytes;           /* held in memory */
    unsigned tails;         /* on their way */
    double latency;         /* of a typical tail, in seconds */
    double poll_by;         /* on the clock of `clock_elapsed` */
    archive_set holders;    /* of the last upload that has ended */
} shipper_state;

/* Takes note of finished uploads, and hedges slow ones. */
shipper_state shipper_poll(shipper *s);

/* Waits until all that was added is stored. */
MUST_USE err *shipper_drain(shipper *s);
/* Frees the shipper. An error in `outcome` abandons the uploads. */
MUST_USE err *shipper_end(shipper *s, err *outcome);
