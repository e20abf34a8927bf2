/* Reads objects by ranges. */
#pragma once

#include "storage/engine.h"
#include "storage/store.h"

/* Fills `into` with exactly this range of an object of `object_size` bytes; another size is ERR_CORRUPT. */
MUST_USE err *download_range(store *s, const char *key, uint64_t object_size, uint64_t offset, size_t length,
                             void *into);

/*
 * Streams a whole object in order, on the calling thread, which must not be one of the engine's download
 * threads. A small object takes one request; the rest of a large one comes on many connections.
 * ERR_NOT_FOUND comes only before the first byte.
 */
MUST_USE err *download_object(engine *e, store *s, const char *key, sink out);
