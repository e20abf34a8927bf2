/* Checks one stored object as its bytes stream by, as far as the keys at hand allow. */
#pragma once

#include "backup/chain/chain.h"
#include "base/hash.h"

/* What is known of the objects that are to be checked. */
typedef struct {
    uint32_t segment_size;
    bool lacks_key;             /* then no content is checked */
    bool changes_key;           /* a copy is decrypted, and encrypted with the destination's key */
    const chain_member *member; /* for a backup's objects; its index is loaded if it has frames */
} content_rules;

typedef enum {
    CONTENT_SOUND,
    CONTENT_PLAIN,     /* it has no checksum, and no restore of ours depends on it */
    CONTENT_NEEDS_KEY, /* under a key that is not at hand */
    CONTENT_FLAWED,    /* a segment that can be read, but whose records break off */
    CONTENT_DAMAGED,   /* of no use at all */
} content_state;

typedef struct {
    content_state state;
    char *problem;  /* if it is flawed or damaged; names the object. The caller frees it. */
    digest content; /* after decompression, if it is sound */
} content_verdict;

static inline bool content_is_bad(const content_verdict *verdict)
{
    return verdict->state >= CONTENT_FLAWED;
}

/*
 * Streams the stored bytes to `out`, and judges them. It stops at damage, which is a verdict and no error.
 * ERR_NOT_FOUND if the object has gone.
 */
MUST_USE err *content_read(archive *a, const char *key, const content_rules *rules, sink out,
                           content_verdict *verdict);

/* With or without a codec's extension. False unless the key is that of a file of PostgreSQL's. */
bool content_wal_name(const char *key, wal_name *out);
/* The finding that damage in this segment or tail would be. False for any other object. */
bool content_wal_finding(const char *key, uint32_t segment_size, stored_finding *out);
