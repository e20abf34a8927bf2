/*
 * What the stores that speak HTTP have in common. Each embeds `cloud_store` as its first member, and says in
 * a dialect how its service differs.
 */
#pragma once

#include "storage/cloud/clock_bounds.h"
#include "storage/cloud/credentials.h"
#include "storage/http/http.h"
#include "storage/store_impl.h"

typedef struct cloud_store cloud_store;
typedef struct cloud_call cloud_call;

typedef struct {
    bool exists;
    uint64_t size; /* STORE_TO_END if the store does not say */
    label writer;  /* the token of the write that made it; empty if it has none */
} cloud_object;

typedef struct {
    const char *scheme; /* such as "s3://" */
    /*
     * Authorises and sends the request, and judges the reply, setting `refused` and `code`. It may mend a
     * refusal's cause and ask again at once. No refusal is ERR_NOT_FOUND or ERR_CONFLICT, since only the
     * caller knows whether one means that.
     */
    err *(*attempt)(cloud_call *call);
    /* Looks at the current object without reading it. */
    err *(*inspect)(cloud_store *cloud, const char *key, cloud_object *out);
    /* Whether the refusal of a read proves that the key is absent, rather than the bucket or the store. */
    err *(*proves_absence)(const cloud_call *call, bool *absent);
    const char *version_header;  /* of a read's reply; it differs between any two objects of one key */
    const char *matching_header; /* makes a read fail unless the object has that version; may be NULL */
} cloud_dialect;

struct cloud_store {
    store base;

    /* Fixed once open. */
    const cloud_dialect *dialect;
    const store_config *config;
    char *name;          /* of the bucket or container */
    char *prefix;        /* empty, or ends in "/" */
    strings key_headers; /* the customer's key, for each request that reads or writes an object */
    http_client *http;
    credential_cache *credentials;

    /* Learned from replies. */
    _Atomic instant clock_offset; /* the store's clock less ours; set only when the store objects to ours */
    clock_bounds dates;           /* the same, more finely, from every reply */
};

/*
 * Starts a store that is all zeros, with the name and prefix of the configuration's location. `location_hint`
 * says how to write one. `cloud_store_free` is needed even after an error.
 */
MUST_USE err *cloud_store_init(cloud_store *cloud, const cloud_dialect *dialect, const store_config *config,
                               const char *location_hint);
/* Frees the members, and not the store itself. */
void cloud_store_free(cloud_store *cloud);

/* The object's name in the bucket. The string is the caller's. */
char *cloud_whole_key(const cloud_store *cloud, const char *key);
/* The time that requests are signed with. */
instant cloud_now(const cloud_store *cloud);
/* For a new object, from the store's source of rules or else its configuration. */
MUST_USE err *cloud_rules_for(const cloud_store *cloud, const char *key, object_rules *out);

/* Operations of storage/store_impl.h. */
err *cloud_exists(store *s, const char *key, bool *exists);
store_clock cloud_read_clock(store *s);
