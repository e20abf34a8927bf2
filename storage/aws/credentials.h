/* The keys that sign requests, found by AWS's credential chain and kept fresh. */
#pragma once

#include "base/clock.h"
#include "storage/store_config.h"

typedef struct {
    char *key_id, *secret;
    char *token;     /* NULL for long-lived keys */
    char *source;    /* where they came from, for messages */
    instant expires; /* 0 if never, or not known */
    bool renewable;  /* asking the source again may give others */
} credentials;

bool credentials_equal(const credentials *a, const credentials *b);
void credentials_free(credentials *c);
#define AUTO_CREDENTIALS __attribute__((cleanup(credentials_free)))

/* Any number of threads may share a cache. It reads and asks nothing until it is first used. */
typedef struct credential_cache credential_cache;

credential_cache *credential_cache_new(const store_config *config);
/*
 * Copies the current credentials to the empty `out`, first renewing them if they are near their end by the
 * store's clock `now`, or are the `rejected` ones, which may be NULL. They may come back unchanged.
 * ERR_TRANSIENT if asking again may help; never ERR_NOT_FOUND.
 */
MUST_USE err *credential_cache_get(credential_cache *cache, const char *region, instant now,
                                   const credentials *rejected, credentials *out);
void credential_cache_free(credential_cache *cache);
