/* What the formats on OpenSSL share. */
#pragma once

#include <openssl/evp.h>
#include <pthread.h>

#include "base/err.h"

/* For a call that no input can make fail. Aborts, with a message, unless it returned success. */
void openssl_must(int outcome);

/* The key of one object's content. */
typedef struct {
    uint8_t bytes[32];
    size_t length;
    uint64_t owner; /* the id of the key that wraps it */
} data_key;

/*
 * Remembers data keys by their wrapped form, since unwrapping takes milliseconds or a request, and a restore
 * needs the key for every range. Threads may share one.
 */
typedef struct key_cache key_cache;
key_cache *key_cache_new(void);
bool key_cache_get(key_cache *cache, const void *wrapped, size_t length, data_key *out);
void key_cache_put(key_cache *cache, const void *wrapped, size_t length, const data_key *key);
void key_cache_free(key_cache *cache);
