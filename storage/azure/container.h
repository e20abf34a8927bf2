/* The Azure Blob store's state, and its operations, which have the contracts of storage/store_impl.h. */
#pragma once

#include "storage/cloud/batch.h"

/* The first with the cold tier. It has all that we use, but for a listing's start. */
#define AZURE_API_VERSION "2021-12-02"
/* A name of metadata cannot have a hyphen. */
#define AZURE_WRITER_HEADER "x-ms-meta-walc_writer"
#define AZURE_SPARE_COPY_HEADER "x-ms-meta-walc_content"

typedef struct {
    cloud_store cloud;

    /* Fixed once open. */
    const azure_config *settings;
    url endpoint;
    buf shared_key; /* empty unless requests are signed with one */
    char *sas;      /* the query that authorises requests, or NULL */

    /* Learned from replies. */
    atomic_bool start_rejected; /* listings cannot be told where to start */
    atomic_bool is_known_flat;  /* the account has no hierarchical namespace, or does not say */
} azure_container;

/* The dialect. */
err *azure_attempt(cloud_call *call);
err *azure_inspect(cloud_store *cloud, const char *key, cloud_object *out);

/* Of a blob, or of the container if `key` is NULL. */
url azure_address(const azure_container *container, const char *key);
/* With the SAS, if there is one. `query` and the result may be NULL. The string is the caller's. */
char *azure_whole_query(const azure_container *container, const char *query);
/* Adds the date, and what shows who asks, to the headers of a request. */
void azure_authorise(const azure_container *container, const credentials *who, const char *method,
                     const url *address, const char *query, uint64_t body_length, strings *headers);
/* The call's latest reply as an error, which is ERR_TRANSIENT if repeating may help. */
MUST_USE err *azure_explain(const cloud_call *call, const credentials *used);
MUST_USE err *azure_refuse_hierarchy(void);
/* Runs a GET of a blob, as `cloud_read` does. */
MUST_USE err *azure_download(cloud_call *call, uint64_t offset, uint64_t length, sink out,
                             uint64_t *object_size);

err *azure_write(store *s, const char *key, const struct iovec *buffers, size_t count, bool overwrite);
/* `version` is NULL for the current one. */
err *azure_copy_version(store *s, const char *from, const char *version, const char *to);
err *azure_multipart_begin(store *s, const char *key, size_t piece_size, multipart **out);
err *azure_multipart_send(multipart *m, unsigned number, const struct iovec *buffers, size_t count);
err *azure_multipart_commit(multipart *m, unsigned piece_count);
void azure_multipart_free(multipart *m);
err *azure_list(store *s, const store_query *query, store_listing *out);
err *azure_remove(store *s, const strings *keys);
extern const version_ops azure_version_ops;

/* With `versions`, of all versions. `marker` may be NULL. The caller frees the call, even after an error. */
MUST_USE err *azure_ask_page(cloud_call *call, const store_query *query, const char *marker, size_t size,
                             bool versions);
/* Of a <Blob> in a listing. */
MUST_USE err *azure_read_details(const xml *blob, uint64_t *size, instant *modified);
/* Each entry has some twenty elements, so Azure's own 5,000 would pass the limit of our XML reader. */
#define AZURE_PAGE_SIZE 2000
