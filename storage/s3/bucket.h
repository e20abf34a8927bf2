/* The S3 store's state, and its operations, which have the contracts of storage/store_impl.h. */
#pragma once

#include <pthread.h>

#include "storage/aws/credentials.h"
#include "storage/aws/route.h"
#include "storage/cloud/cloud_store.h"
#include "storage/s3/nodes.h"

typedef enum { CRC_UNTRIED, CRC_VERIFIED, CRC_UNSUPPORTED } crc_support;

typedef struct {
    cloud_store cloud;

    /* Fixed once open. */
    aws_route route;
    bool path_style;
    strings extra_headers;
    node_source *nodes; /* may be NULL */

    /* Learned from replies. */
    pthread_mutex_t region_lock;
    label region;
    _Atomic crc_support crc;
    atomic_bool conditions_rejected;
    atomic_bool piece_conditions_rejected; /* at the end of a multipart upload */
    atomic_bool keeps_piece_conditions;    /* it is a product that is known to */
    atomic_bool lists_by_marker;
    atomic_bool trust_withdrawn; /* conditions were rejected although they had been trusted */
    atomic_bool batch_delete_rejected;
    atomic_bool has_met_deleted;
    atomic_bool knows_locks;
    atomic_bool has_met_kms; /* an object is encrypted with KMS, which may be the bucket's default */
} s3_bucket;

err *s3_read(store *s, const char *key, uint64_t offset, uint64_t length, sink out, uint64_t *object_size);
err *s3_write(store *s, const char *key, const struct iovec *buffers, size_t count, bool overwrite);
err *s3_copy(store *s, const char *from, const char *to);
err *s3_multipart_begin(store *s, const char *key, size_t piece_size, multipart **out);
err *s3_multipart_send(multipart *m, unsigned number, const struct iovec *buffers, size_t count);
err *s3_multipart_commit(multipart *m, unsigned piece_count);
err *s3_multipart_abort(multipart *m);
void s3_multipart_free(multipart *m);
err *s3_probe_pieces(store *s, const char *key, const struct iovec *content, bool *refused);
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

#define S3_WRITER_HEADER "x-amz-meta-walc-writer"
#define S3_SPARE_COPY_HEADER "x-amz-meta-walc-copy"
#define S3_SSE_HEADER "x-amz-server-side-encryption"
#define S3_LOCK_MODE_HEADER "x-amz-object-lock-mode"

/* The parts of the dialect. */
err *s3_attempt(cloud_call *call);
err *s3_inspect(cloud_store *cloud, const char *key, cloud_object *out);
err *s3_proves_absence(const cloud_call *call, bool *absent);
