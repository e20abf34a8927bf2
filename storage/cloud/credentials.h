/* The keys or the token that authorise requests, kept fresh. */
#pragma once

#include "base/clock.h"

typedef struct {
    char *key_id, *secret; /* NULL where a token is all that a request carries */
    char *token;           /* NULL for long-lived keys */
    char *source;          /* where they came from, for messages */
    instant expires;       /* 0 if never, or not known */
    bool renewable;        /* asking the source again may give others */
} credentials;

bool credentials_equal(const credentials *a, const credentials *b);
void credentials_free(credentials *c);
#define AUTO_CREDENTIALS __attribute__((cleanup(credentials_free)))

/* The content of a file that holds one token. The string is the caller's. */
MUST_USE err *credentials_read_token(const char *path, char **out);

typedef struct {
    /*
     * Fills the empty `out`, which the cache frees even after an error. `clock_offset` is the store's clock
     * less ours. One thread calls it at a time.
     */
    err *(*find)(void *context, const char *region, instant clock_offset, credentials *out);
    void (*free)(void *context);
    void *context;
} credential_finder;

/* Any number of threads may share a cache. It reads and asks nothing until it is first used. */
typedef struct credential_cache credential_cache;

credential_cache *credential_cache_of(credential_finder finder);
/*
 * Copies the current credentials to the empty `out`, first renewing them if they are near their end by the
 * store's clock `now`, or are the `rejected` ones, which may be NULL. They may come back unchanged.
 * `region` is for the finder. ERR_TRANSIENT if asking again may help; never ERR_NOT_FOUND.
 */
MUST_USE err *credential_cache_get(credential_cache *cache, const char *region, instant now,
                                   const credentials *rejected, credentials *out);
void credential_cache_free(credential_cache *cache);
