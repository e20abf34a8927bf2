/* wal-c/archive.json, which records an archive's format, its cluster, and what is known of its store. */
#pragma once

#include "archive/record.h"
#include "archive/state.h"
#include "storage/crypto/key_ids.h"

#define MARKER_KEY OWN_FOLDER "archive.json"
#define MARKER_LIMIT MIB
#define MARKER_LAYOUT RECORD_INDENTED_WITH_NEWLINE

typedef struct {
    cluster_identity owner;
    uint64_t key_id; /* of the key that the archive is written with; 0 if none */
    earlier_keys earlier;
    json_t *policy;  /* a copy of it, or NULL; after reading, it is the caller's */
    key_ids members; /* the OpenPGP keys that `key_id` stands for, if they are several */
} archive_marker;

/*
 * ERR_NOT_FOUND if there is none. If it says that this store has passed the probe for conditional writes, `s`
 * trusts them from now on.
 */
MUST_USE err *marker_read(store *s, archive_marker *out);
/*
 * Unless `s` already trusts conditional writes, probes them and remembers the result for this process. That
 * is needed where the marker names the store by another address.
 */
MUST_USE err *marker_probe_store(store *s);
/* Without `replace`, a marker that is there already is kept and the call succeeds, so read it back. */
MUST_USE err *marker_write(store *s, const archive_marker *marker, bool replace);
/*
 * Copies the marker, with `own_policy` in place of the original's. Does nothing if `from` has no marker or
 * `to` has the same. If it was `written`, read it back: another writer may have come first.
 */
MUST_USE err *marker_copy(store *from, store *to, json_t *own_policy, bool *written);
