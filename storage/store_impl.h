/*
 * What a backend implements. It embeds `struct store` and `struct multipart` as first members.
 * The contracts are those of storage/store.h, whose wrappers add the key and location to errors.
 */
#pragma once

#include <stdatomic.h>

#include "base/throttle.h"
#include "storage/versions.h"

/* The contracts are those of storage/versions.h. */
typedef struct {
    /*
     * In any order, but of a key's entries with one time the newer comes first. A store that has no delete
     * markers makes one up for each key that has versions and no current one.
     */
    err *(*list)(store *s, const store_query *query, store_versions *out);
    err *(*read)(store *s, const char *key, const char *id, uint64_t offset, uint64_t length, sink out,
                 uint64_t *object_size);
    /* Copies a version over its key, inside the store. ERR_INVALID if it cannot, as for a large one. May be
     * NULL. */
    err *(*revive)(store *s, const store_version *version);
    err *(*remove)(store *s, const store_version *version);
    err *(*read_protection)(store *s, store_protection *out);
    /* NULL if the store's replies never tell. */
    bool (*has_met_deleted)(const store *s);
} version_ops;

typedef struct {
    err *(*read)(store *s, const char *key, uint64_t offset, uint64_t length, sink out,
                 uint64_t *object_size);
    err *(*exists)(store *s, const char *key, bool *exists);
    /* Unless `overwrite`, asks the store to refuse an existing key, if it takes such a request at all. */
    err *(*write)(store *s, const char *key, const struct iovec *buffers, size_t count, bool overwrite);
    err *(*copy)(store *s, const char *from, const char *to);
    err *(*multipart_begin)(store *s, const char *key, size_t piece_size, multipart **out);
    err *(*multipart_send)(multipart *m, unsigned number, const struct iovec *buffers, size_t count);
    err *(*multipart_commit)(multipart *m, unsigned piece_count);
    /* Called, shielded from cancellation, for an upload that was not committed. */
    err *(*multipart_abort)(multipart *m);
    void (*multipart_free)(multipart *m);
    /* Tries to overwrite `key` with pieces. NULL if a store that refuses a whole object refuses that too. */
    err *(*probe_pieces)(store *s, const char *key, const struct iovec *content, bool *refused);
    err *(*abort_uploads)(store *s, const char *prefix);
    /* May come unsorted or exceed the limit, as long as the first `limit` keys are among the results. */
    err *(*list)(store *s, const store_query *query, store_listing *out);
    const version_ops *versions; /* NULL if this kind of store keeps none */
    err *(*remove)(store *s, const strings *keys);
    /* These two are NULL if the store has no locks. */
    err *(*read_lock)(store *s, const char *key, object_lock *out);
    err *(*extend_lock)(store *s, const char *key, object_lock wanted);
    store_clock (*read_clock)(store *s);
    /* Makes the next read of the key reach the store. NULL if every read does. */
    void (*forget_cached)(store *s, const char *key);
    /* NULL if the store has no directories. */
    void (*prune_folder)(store *s, const char *folder);
    void (*close)(store *s);
} store_ops;

/* The backend sets `ops`, `abilities` and `identity`; the wrappers own and free the strings. */
struct store {
    const store_ops *ops;
    store_abilities abilities;
    char *identity;
    char *location;
    throttle own_rate, *rate; /* a view has that of the store it lies in */
    /* A backend clears this if the store turns out to reject conditions. */
    atomic_bool conditional_writes_trusted;
    const char *_Atomic required_key;
    object_rules_source rules_source; /* may be NULL */
    void *rules_context;
};

/* The wrappers fill this in after `multipart_begin`. */
struct multipart {
    store *store;
    char *key;
    bool replaces, committed;
};

MUST_USE err *file_store_open(const store_config *config, store **out);
MUST_USE err *sftp_store_open(const store_config *config, store **out);
MUST_USE err *s3_store_open(const store_config *config, store **out);
/* Whether both lead to the same S3 server and region. False if either is unusable. */
bool s3_configs_share_service(const s3_config *a, const s3_config *b);
MUST_USE err *gcs_store_open(const store_config *config, store **out);
MUST_USE err *azure_store_open(const store_config *config, store **out);

/* For the wrappers. */
MUST_USE err *store_about(err *e, const char *action, const store *s, const char *key);
/* `version` is NULL for the current one. ERR_CHANGED if the object was replaced during the read. */
MUST_USE err *store_read_once(store *s, const char *key, const char *version, uint64_t offset,
                              uint64_t length, sink out, uint64_t *object_size);
/* `store_list_versions`, for a store that wraps another and so must not name it in errors. */
MUST_USE err *store_collect_versions(store *s, const store_query *query, store_versions *out);
/* Replaces `*s` with a store that owns it, and shows what it held at that time. A failure closes it. */
MUST_USE err *store_turn_back(store **s, instant when);
