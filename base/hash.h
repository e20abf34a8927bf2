/* The checksums of our own formats (XXH3) and of PostgreSQL's and S3's (CRC-32C), and random bytes. */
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

/* Continues `crc`, which starts at 0, over more bytes. */
uint32_t crc32c(uint32_t crc, const void *data, size_t length);
/* The same result without the processor's CRC instruction. */
uint32_t crc32c_portable(uint32_t crc, const void *data, size_t length);

uint64_t random64(void);
