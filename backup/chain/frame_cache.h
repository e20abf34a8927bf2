/* Decompressed frames for readers that come at them in no fixed order. Any thread may read. */
#pragma once

#include "backup/chain/chain.h"

typedef struct frame_cache frame_cache;

/* Holds up to `frames`, within a third of the engine's memory. */
MUST_USE err *frame_cache_new(engine *e, size_t frames, frame_cache **out);
/* Downloads the frame on this thread, unless it is there or on its way. */
MUST_USE err *frame_cache_read(frame_cache *cache, const chain_part *part, size_t frame, size_t at,
                               void *into, size_t length);
/* Accepts NULL. */
void frame_cache_free(frame_cache *cache);
