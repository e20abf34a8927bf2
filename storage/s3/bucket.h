/* The S3 store's state, and its operations, which have the contracts of storage/store_impl.h. */
#pragma once

#include <pthread.h>

#include "storage/aws/address.h"
#include "storage/aws/credentials.h"
#include "storage/cloud/clock_bounds.h"
#include "storage/store_impl.h"

typedef enum { CRC_UNTRIED, CRC_VERIFIED, CRC_UNSUPPORTED } crc_support;

typedef struct {
    store base;

    /* Fixed once open. */
    const store_config *config;
    char *name;
    char *prefix; /* empty, or ends in "/" */
    url endpoint; /* has no host for AWS, where the region decides */
    bool path_style;
    strings key_headers; /* the customer's key, for each request that reads or writes an object */
    http_client *http;
    credential_cache *credentials;

    /* Learned from replies. */
    pthread_mutex_t region_lock;
    label region;                 /* empty until the first request */
    _Atomic instant clock_offset; /* the store's clock less ours */
    clock_bounds dates;           /* the same, more finely, from every reply */
    _Atomic crc_support crc;
    atomic_bool conditions_rejected;
    atomic_bool trust_withdrawn; /* conditions were rejected although they had been trusted */
    atomic_bool batch_delete_rejected;
    atomic_bool has_met_deleted;
    atomic_bool knows_locks;
} s3_bucket;

err *s3_read(store *s, const char *key, uint64_t offset, uint64_t length, sink out, uint64_t *object_size);
err *s3_exists(store *s, const char *key, bool *exists);
err *s3_write(store *s, const char *key, const struct iovec *buffers, size_t count, bool overwrite);
err *s3_copy(store *s, const char *from, const char *to);
err *s3_multipart_begin(store *s, const char *key, size_t piece_size, multipart **out);
err *s3_multipart_send(multipart *m, unsigned number, const struct iovec *buffers, size_t count);
err *s3_multipart_commit(multipart *m, unsigned piece_count);
err *s3_multipart_abort(multipart *m);
void s3_multipart_free(multipart *m);
err *s3_abort_uploads(store *s, const char *prefix);
err *s3_list(store *s, const store_query *query, store_listing *out);
extern const version_ops s3_version_ops;
err *s3_read_protection(store *s, store_protection *out);
/* `query` is encoded, and chooses a version of the object that is read or copied. It may be NULL. */
err *s3_read_with_query(store *s, const char *key, const char *query, uint64_t offset, uint64_t length,
                        sink out, uint64_t *object_size);
err *s3_copy_with_query(store *s, const char *from, const char *query, const char *to);
err *s3_remove(store *s, const strings *keys);
err *s3_read_lock(store *s, const char *key, object_lock *out);
err *s3_extend_lock(store *s, const char *key, object_lock wanted);

static inline const char *s3_lock_mode(bool is_compliance)
{
    return is_compliance ? "COMPLIANCE" : "GOVERNANCE";
}

/* In whole seconds, and never earlier than `until`. */
static inline label s3_lock_date(instant until)
{
    return format_instant_as(until + MICROS_PER_SECOND - 1, "%FT%TZ");
}

typedef struct {
    bool exists;
    uint64_t size;
    label writer; /* the token of the write that made it; empty if it has none */
} s3_object;

#define S3_WRITER_HEADER "x-amz-meta-walc-writer"
#define S3_SSE_HEADER "x-amz-server-side-encryption"
#define S3_LOCK_MODE_HEADER "x-amz-object-lock-mode"

MUST_USE err *s3_inspect(s3_bucket *bucket, const char *key, s3_object *out);
