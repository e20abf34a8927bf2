/* Decompressed frames for readers that come at them in no fixed order. Any thread may read. */
#pragma once

#include "backup/chain/walk.h"

typedef struct frame_cache frame_cache;

/* Holds up to `frames`, within a third of the engine's memory. */
MUST_USE err *frame_cache_new(engine *e, size_t frames, frame_cache **out);
/* Reads a file from the start of one of its pages to the end of one, and checks them against the index. */
MUST_USE err *frame_cache_read_file(frame_cache *cache, const chain_file *file, uint64_t offset, void *into,
                                    size_t length);
/* In stored bytes. No thread may be reading. */
uint64_t frame_cache_downloaded(const frame_cache *cache);
/* Accepts NULL. */
void frame_cache_free(frame_cache *cache);
