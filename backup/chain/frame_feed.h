/*
 * Downloads and decompresses the frames that a restore or a verification needs, within the memory budget.
 *
 * The calling thread groups consecutive frames into ranges. Download threads fetch each range with one
 * request. CPU threads decompress each frame and hand it to the caller's `take`, in any order.
 */
#pragma once

#include "backup/chain/chain.h"

typedef struct {
    chain_part *part;
    bool *needed; /* one per frame */
    void *context;
    /* These run on any thread. */
    err *(*take)(void *context, size_t frame, const uint8_t *bytes);
    /* Called once, after the last frame. Gets the part's first error, and returns what fails the group. */
    err *(*end)(void *context, err *outcome);
} frame_order;

typedef struct frame_feed frame_feed;

/* `stored` is about how much will be downloaded. Waits for memory. */
MUST_USE err *frame_feed_new(engine *e, task_group *group, uint64_t stored, frame_feed **out);
/* Holds the part and takes over `needed`. Returns once there is room for another order. */
MUST_USE err *frame_feed_add(frame_feed *feed, frame_order order);
/* Requests all that is left. Call it before the group ends, even after a failure. */
MUST_USE err *frame_feed_flush(frame_feed *feed);
/* After the group has ended. Returns the bytes requested. */
uint64_t frame_feed_free(frame_feed *feed);
