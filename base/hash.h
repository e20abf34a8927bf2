/* The checksums of our own formats (XXH3), and random bytes. */
#pragma once

#include "base/common.h"

uint64_t hash64(const void *data, size_t length, uint64_t seed);

/* A 128-bit XXH3 of a stream. */
typedef struct {
    uint64_t low, high;
} digest;
typedef struct hasher hasher;

hasher *hasher_new(void);
void hasher_add(hasher *h, const void *data, size_t length);
/* Frees the hasher. */
digest hasher_finish(hasher *h);

static inline bool digest_equal(digest a, digest b)
{
    return a.low == b.low && a.high == b.high;
}

uint64_t random64(void);
