#include "storage/crypto/primitives.h"

#include <openssl/err.h>
#include <sodium.h>
#include <string.h>

#include "base/log.h"
#include "base/mem.h"

/* An instant restore reads from all parts at once, and this many hold a terabyte. */
#define CACHED_KEYS 1024

void openssl_must(int outcome)
{
    if (outcome > 0)
        return;
    const char *reason = ERR_reason_error_string(ERR_get_error());
    log_line(LOG_ERROR, "OpenSSL has failed: %s", reason ? reason : "it gives no reason");
    abort();
}

typedef struct {
    uint8_t name[crypto_generichash_BYTES];
    data_key key;
} cached_key;

struct key_cache {
    pthread_mutex_t lock;
    size_t stored; /* ever; the oldest is replaced */
    cached_key slots[CACHED_KEYS];
};

key_cache *key_cache_new(void)
{
    key_cache *cache = NEW(key_cache);
    pthread_mutex_init(&cache->lock, NULL);
    return cache;
}

bool key_cache_get(key_cache *cache, const void *wrapped, size_t length, data_key *out)
{
    uint8_t name[crypto_generichash_BYTES];
    bool found = false;
    crypto_generichash(name, sizeof name, wrapped, length, NULL, 0);
    pthread_mutex_lock(&cache->lock);
    for (size_t i = 0; i < MIN(cache->stored, CACHED_KEYS) && !found; i++) {
        found = memcmp(cache->slots[i].name, name, sizeof name) == 0;
        if (found)
            *out = cache->slots[i].key;
    }
    pthread_mutex_unlock(&cache->lock);
    return found;
}

void key_cache_put(key_cache *cache, const void *wrapped, size_t length, const data_key *key)
{
    pthread_mutex_lock(&cache->lock);
    cached_key *slot = &cache->slots[cache->stored++ % CACHED_KEYS];
    crypto_generichash(slot->name, sizeof slot->name, wrapped, length, NULL, 0);
    slot->key = *key;
    pthread_mutex_unlock(&cache->lock);
}

void key_cache_free(key_cache *cache)
{
    sodium_memzero(cache->slots, MIN(cache->stored, CACHED_KEYS) * sizeof(cached_key));
    free(cache);
}
