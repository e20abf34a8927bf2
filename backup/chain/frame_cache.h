/* Decompressed frames for readers that come at them in no fixed order. Any thread may read. */
#pragma once

#include "backup/chain/walk.h"

typedef struct frame_cache frame_cache;

/* Holds up to `frames`, within a third of the engine's memory. */
MUST_USE err *frame_cache_new(engine *e, size_t frames, frame_cache **out);
/* Reads a file from the start of one of its pages to the end of one, and checks them against the index. */
MUST_USE err *frame_cache_read_file(frame_cache *cache, const chain_file *file, uint64_t offset, void *into,
                                    size_t length);
/* Returns the stored bytes that it has downloaded. Accepts NULL. */
uint64_t frame_cache_free(frame_cache *cache);
