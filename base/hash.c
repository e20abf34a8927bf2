#include "base/hash.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/mem.h"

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
    XXH3_state_t *state = mem_required(XXH3_createState());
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

uint64_t random64(void)
{
    uint64_t value = 0;
    while (getrandom(&value, sizeof value, 0) != sizeof value)
        if (errno != EINTR)
            abort();
    return value;
}
