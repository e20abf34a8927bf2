#include "base/hash.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#ifdef HAVE_XXH_DISPATCH
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

uint64_t hash64(const void *data, size_t length, uint64_t seed)
{
    return XXH3_64bits_withSeed(data, length, seed);
}

hasher *hasher_new(void)
{
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        abort();
    XXH3_128bits_reset(state);
    return (hasher *)state;
}

void hasher_add(hasher *h, const void *data, size_t length)
{
    XXH3_128bits_update((XXH3_state_t *)h, data, length);
}

digest hasher_finish(hasher *h)
{
    XXH128_hash_t value = XXH3_128bits_digest((XXH3_state_t *)h);
    XXH3_freeState((XXH3_state_t *)h);
    return (digest){value.low64, value.high64};
}

/* Entry [k][b] is the CRC of byte b followed by k zeros, so that eight bytes take one step. */
static uint32_t crc_table[8][256];

static void fill_crc_table(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (size_t zeros = 0; zeros < 8; zeros++) {
            for (int bit = 0; bit < 8; bit++)
                crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78U : 0);
            crc_table[zeros][byte] = crc;
        }
    }
}

uint32_t crc32c_portable(uint32_t crc, const void *data, size_t length)
{
    static pthread_once_t filled = PTHREAD_ONCE_INIT;
    pthread_once(&filled, fill_crc_table);
    const uint8_t *at = data;
    crc = ~crc;
    for (; length >= 8; at += 8, length -= 8) {
        uint32_t next = 0;
        for (unsigned i = 0; i < 8; i++)
            next ^= crc_table[7 - i][(at[i] ^ (i < 4 ? crc >> 8 * i : 0)) & 0xFF];
        crc = next;
    }
    for (; length > 0; at++, length--)
        crc = crc >> 8 ^ crc_table[0][(crc ^ *at) & 0xFF];
    return ~crc;
}

#ifdef __x86_64__
__attribute__((target("sse4.2"))) static uint32_t crc32c_sse42(uint32_t crc, const uint8_t *at, size_t length)
{
    uint64_t wide = ~crc;
    for (uint64_t word; length >= sizeof word; at += sizeof word, length -= sizeof word) {
        memcpy(&word, at, sizeof word);
        wide = __builtin_ia32_crc32di(wide, word);
    }
    crc = (uint32_t)wide;
    for (; length > 0; at++, length--)
        crc = __builtin_ia32_crc32qi(crc, *at);
    return ~crc;
}
#endif

uint32_t crc32c(uint32_t crc, const void *data, size_t length)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("sse4.2"))
        return crc32c_sse42(crc, data, length);
#endif
    return crc32c_portable(crc, data, length);
}

uint64_t random64(void)
{
    uint64_t value = 0;
    while (getrandom(&value, sizeof value, 0) != sizeof value)
        if (errno != EINTR)
            abort();
    return value;
}
