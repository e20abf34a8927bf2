/* The Google Cloud Storage store's state, and its operations, which have the contracts of
 * storage/store_impl.h. */
#pragma once

#include "storage/cloud/batch.h"

#define GCS_WRITER_NAME "walc-writer"
/* The pieces of unfinished uploads are objects in this folder, which listings do not show. */
#define GCS_PIECES_FOLDER ".wal-c-uploads/"

typedef struct {
    cloud_store cloud;
    url endpoint; /* fixed once open */

    /* Learned from replies. */
    _Atomic double bucket_known_until; /* by `clock_elapsed` */
} gcs_bucket;

/* The dialect. A call without a path is for its key's object, or for the list of objects if it has no key. */
err *gcs_attempt(cloud_call *call);
err *gcs_inspect(cloud_store *cloud, const char *key, cloud_object *out);
err *gcs_proves_absence(const cloud_call *call, bool *absent);

/* Appends "/b/BUCKET/o/NAME", without the name if `key` is NULL. */
void gcs_append_object(buf *path, const cloud_store *cloud, const char *key);
/* The API writes 64-bit numbers as strings. False if the member is no such number. */
bool gcs_member_number(const json_t *object, const char *name, uint64_t *out);
/* The message of the call's latest refusal. Never NULL. */
const char *gcs_refusal_message(const cloud_call *call);
/* The call's latest reply as an error, which is ERR_TRANSIENT if repeating may help. */
MUST_USE err *gcs_explain(const cloud_call *call, const credentials *used);

/* What a new object is to be, as the API's document. */
MUST_USE err *gcs_describe_object(cloud_store *cloud, const char *key, const label *token, json_t **out);
/* Uploads `key` as `description` has it, which must hold `token`. */
MUST_USE err *gcs_upload(cloud_store *cloud, const char *key, const json_t *description, const label *token,
                         const struct iovec *buffers, size_t count, bool overwrite);

err *gcs_write(store *s, const char *key, const struct iovec *buffers, size_t count, bool overwrite);
/* `version` is NULL for the current one. */
err *gcs_copy_version(store *s, const char *from, const char *version, const char *to);
err *gcs_multipart_begin(store *s, const char *key, size_t piece_size, multipart **out);
err *gcs_multipart_send(multipart *m, unsigned number, const struct iovec *buffers, size_t count);
err *gcs_multipart_commit(multipart *m, unsigned piece_count);
err *gcs_multipart_abort(multipart *m);
void gcs_multipart_free(multipart *m);
err *gcs_abort_uploads(store *s, const char *prefix);
err *gcs_list(store *s, const store_query *query, store_listing *out);
err *gcs_remove(store *s, const strings *keys);
extern const version_ops gcs_version_ops;

#define GCS_PAGE_SIZE 1000
/* With `versions`, of all generations. `token` may be NULL. */
MUST_USE err *gcs_ask_page(cloud_call *call, const store_query *query, const char *token, size_t size,
                           bool versions);
/* Of an item in a listing. */
MUST_USE err *gcs_read_details(const json_t *item, uint64_t *size, instant *created);
/* Whether a listing leaves out the object or folder of this name. */
bool gcs_is_hidden(const store_query *query, const char *name);
