/* What a versioned bucket remembers of objects that were overwritten or deleted. */
#pragma once

#include "storage/store.h"

typedef struct {
    char *key;
    char *id; /* NULL for a deletion that the store keeps no marker of */
    uint64_t size;
    instant modified; /* 0 for a deletion whose time the store does not tell */
    bool is_deletion;
    bool is_current;
} store_version;
typedef VEC(store_version) store_versions;

/* A deletion whose time is not told counts as later than any time. */
static inline bool store_version_is_by(const store_version *version, instant when)
{
    return version->modified && version->modified <= when;
}

/* Whether this kind of store can. It makes no request. */
bool store_may_keep_versions(const store *s);

/*
 * Appends to `out`, in byte order of the keys, and each key's versions newest first. `query` has no limit
 * and is not shallow. A store that keeps no versions lists none, or only the current ones.
 */
MUST_USE err *store_list_versions(store *s, const store_query *query, store_versions *out);
void store_versions_free(store_versions *versions);
#define AUTO_VERSIONS __attribute__((cleanup(store_versions_free)))

/* These take a version that a listing gave. Reading is as by `store_read`. */
MUST_USE err *store_read_version(store *s, const store_version *version, uint64_t offset, uint64_t length,
                                 sink out);
/* Stores the version's content as its key's current one. Every version stays. */
MUST_USE err *store_revive_version(store *s, const store_version *version);
/* For good. ERR_DENIED if a lock or the credentials forbid it. One that is absent counts as removed. */
MUST_USE err *store_remove_version(store *s, const store_version *version);

/* The keys whose current version is a deletion, with its time, or else with that of the last write. */
MUST_USE err *store_list_deleted(store *s, const store_query *query, store_listing *out);
/* Whether a reply has said that a key is deleted and leaves older versions, rather than just absent. */
bool store_has_met_deleted(const store *s);

/* A setting of the bucket is unknown where the credentials may not read it. */
typedef enum { BUCKET_UNKNOWN, BUCKET_NO, BUCKET_YES } bucket_answer;

/* What the bucket does against deletions. */
typedef struct {
    bucket_answer keeps_versions;
    bucket_answer can_lock;      /* objects can be put under a lock */
    double default_lock;         /* seconds for which the bucket itself locks each new object; 0 is none */
    bool default_is_compliance;  /* nobody can lift that lock */
    bucket_answer ends_versions; /* a lifecycle rule removes old versions under this prefix */
    double versions_last;        /* seconds after which the earliest such rule does */
    bool goes_whole;             /* the bucket can be deleted with its versions in it */
} store_protection;

MUST_USE err *store_read_protection(store *s, store_protection *out);
