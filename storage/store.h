/*
 * An object store: a bucket and prefix, or a directory. Keys are relative to it and use "/".
 *
 * Any number of threads may share a store. Every call retries what may pass, so an error is final, and
 * gives up promptly with ERR_CANCELLED when its thread is cancelled (base/task.h).
 * ERR_NOT_FOUND means the store said that this key is absent. A missing bucket or directory, a refusal or
 * a timeout is some other kind.
 */
#pragma once

#include <sys/uio.h>

#include "base/buf.h"
#include "base/clock.h"
#include "base/mem.h"
#include "storage/object_rules.h"

typedef struct store store;

/* Checks the configuration and makes no request. `config` must outlive the store. */
MUST_USE err *store_open(const store_config *config, store **out);
/*
 * Brings an address as people type it to the form that `store_open` takes. `*out` is the caller's, and is
 * NULL if the text is a path. ERR_INVALID for a kind of store that is not known.
 */
MUST_USE err *store_normalise_url(const char *text, char **out);
/* The path, if the configuration names a directory on this host; otherwise NULL. It opens nothing. */
const char *store_config_directory(const store_config *config);
/* Whether the store that it names, if any, is reached with AWS's credentials. */
bool store_config_uses_aws(const store_config *config);
/* Whether both have one endpoint and region, so that storage classes and KMS keys mean the same in them. */
bool store_configs_share_service(const store_config *a, const store_config *b);
/* A folder of `inner`, which must outlive it, as a store of its own. */
store *store_open_view(store *inner, const char *folder);
void store_close(store *s);
/* The URL or path, for messages. */
const char *store_location(const store *s);
/* Names the server and bucket or the directory; what was learned of a store holds while this is equal. */
const char *store_identity(const store *s);

/*
 * Puts the object's address before the message and sets `err_object`, unless the error is about that key
 * already, as are those of the calls here that take a key. Passes NULL through.
 */
MUST_USE err *store_name_object(const store *s, const char *key, err *e);

/* What a kind of store can do. Code above this folder asks here, and never what kind of store it has. */
typedef struct {
    bool is_directory;       /* its location is a path on this host, which needs no credentials */
    bool has_locks;          /* `store_read_lock` and `store_extend_lock` work */
    bool shows_only_durable; /* an object that can be read or listed survives a crash */

    /* Of a multipart upload. The last piece may be smaller. */
    size_t smallest_piece;
    unsigned most_pieces;
} store_abilities;

const store_abilities *store_abilities_of(const store *s);

/* How this host's clock stands to the store's, which is the one clock that all hosts of an archive share. */
typedef struct {
    bool is_known;
    instant offset;     /* the store's clock less ours; 0 if they agree within `resolution` */
    instant resolution; /* of any reading of this store's clock */
} store_clock;

/* Makes no request: it goes by earlier replies, or by a file that it makes and drops. */
store_clock store_read_clock(store *s);

#define STORE_TO_END UINT64_MAX

/*
 * Streams `length` bytes from `offset`, or fewer if the object ends first, and none if it ends before
 * `offset`. The sink gets each byte once, all from one version of the object. `object_size` may be NULL;
 * it is set before the sink gets its first byte.
 */
MUST_USE err *store_read(store *s, const char *key, uint64_t offset, uint64_t length, sink out,
                         uint64_t *object_size);
/*
 * Appends a whole object to `out`, and starts again if it changes meanwhile. One of more than `limit` bytes
 * is ERR_CORRUPT, and is not read.
 */
MUST_USE err *store_get(store *s, const char *key, size_t limit, buf *out);
/* Makes the next read of `key` bypass any cache on the way, such as that of an NFS client. */
void store_forget_cached(store *s, const char *key);
/* Both of the above, for an object that other hosts create or replace. */
MUST_USE err *store_get_fresh(store *s, const char *key, size_t limit, buf *out);
/* Cheaper than reading, but cannot tell a missing key from a missing bucket. */
MUST_USE err *store_exists(store *s, const char *key, bool *exists);

/*
 * Creates `key`, whole or not at all, and succeeds only once it is durable. If another write created it
 * first, whatever its bytes, it is left alone, is durable, and the result is ERR_CONFLICT.
 * After any other error the object may or may not exist.
 */
MUST_USE err *store_create(store *s, const char *key, const struct iovec *buffers, size_t count);
MUST_USE err *store_create_bytes(store *s, const char *key, const void *data, size_t length);
/* For a key with a random part, which no other write can have: one request, whatever the store. */
MUST_USE err *store_create_unique(store *s, const char *key, const struct iovec *buffers, size_t count);
/* Like creating, but overwrites. Only for objects that are meant to change, such as leases. */
MUST_USE err *store_replace(store *s, const char *key, const void *data, size_t length);
MUST_USE err *store_replace_buffers(store *s, const char *key, const struct iovec *buffers, size_t count);

/*
 * Creates `to` as a copy of `from` within the store, so that no byte travels. The caller must be the only
 * writer of `to`, which a store may overwrite. Not every store can, nor for every size.
 */
MUST_USE err *store_copy(store *s, const char *from, const char *to);

/*
 * Makes a directory store refuse to write unless `key` exists. Otherwise, if its volume were unmounted, it
 * would write into the bare mount point. Other stores ignore this. The string is borrowed; NULL lifts the
 * rule.
 */
void store_require_key(store *s, const char *key);

/*
 * Until a store is known to refuse overwrites by itself, creating first looks whether the key exists, and two
 * racing writers can both pass that look. The probe finds out with two writes to `key`, which it leaves
 * behind.
 */
MUST_USE err *store_probe_conditional_writes(store *s, const char *key, bool *honoured);
void store_trust_conditional_writes(store *s);
/* False while two racing writers can both be told that they have created a key. */
bool store_refuses_overwrites(const store *s);

/*
 * From now on the store takes the rules for each new object from `source` instead of its configuration. An
 * error fails that write. `source` may read from the store. Call this before any other thread has the store.
 */
typedef err *(*object_rules_source)(void *context, const char *key, object_rules *out);
void store_follow_rules(store *s, object_rules_source source, void *context);

/* Until its date, nobody can delete this version of an object. */
typedef struct {
    instant until;      /* 0 if there is no lock */
    bool is_compliance; /* not even an administrator can lift it */
} object_lock;

/* ERR_DENIED if the credentials may not know. */
MUST_USE err *store_read_lock(store *s, const char *key, object_lock *out);
/* Makes the object's lock last at least as long as `wanted`. A lock that is in force keeps its mode. */
MUST_USE err *store_extend_lock(store *s, const char *key, object_lock wanted);

/* An object created from pieces that are sent in any order, from any threads. */
typedef struct multipart multipart;

/* Every piece but the last must have exactly `piece_size` bytes. */
MUST_USE err *multipart_begin(store *s, const char *key, size_t piece_size, multipart **out);
/* Makes the commit overwrite, as `store_replace` does. Until it succeeds, the key keeps its old object. */
void multipart_allow_replacing(multipart *m);
/* Pieces are numbered from 0. */
MUST_USE err *multipart_send(multipart *m, unsigned number, const struct iovec *buffers, size_t count);
/* Once all pieces are sent, creates the object under the contract of `store_create`. */
MUST_USE err *multipart_commit(multipart *m, unsigned piece_count);
/* Abandons the pieces unless they were committed, even on a cancelled thread. Accepts NULL. */
void multipart_free(multipart *m);
/* Abandons the unfinished uploads, by any process, of keys that start with `prefix`. */
MUST_USE err *store_abort_uploads(store *s, const char *prefix);

typedef struct {
    char *key; /* ends in "/" for a folder */
    uint64_t size;
    instant modified;
} store_object;
typedef VEC(store_object) store_listing;

typedef struct {
    const char *prefix;      /* any start of a key, not only a folder */
    const char *start_after; /* a whole key, or NULL; on S3, exact only where the prefix has no folders */
    size_t limit;            /* 0 lists all; exact under the same condition */
    bool shallow;            /* keys with a further "/" after the prefix come as one folder */
} store_query;

/* Fills the empty `out` in byte order. A listing that cannot be completed is an error, never short. */
MUST_USE err *store_list(store *s, const store_query *query, store_listing *out);
/* NULL if it has no such key. */
const store_object *store_listing_find(const store_listing *listing, const char *key);
void store_listing_free(store_listing *listing);
#define AUTO_LISTING __attribute__((cleanup(store_listing_free)))

/* A key that is absent counts as removed. */
MUST_USE err *store_remove(store *s, const strings *keys);
MUST_USE err *store_remove_one(store *s, const char *key);
MUST_USE err *store_remove_under(store *s, const char *prefix);
/*
 * Removes the empty directories in `folder`, and `folder` itself if it is then empty. Nobody may be writing
 * there.
 */
void store_prune_folder(store *s, const char *folder);
