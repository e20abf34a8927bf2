/* Reading an object, and looking at one without reading it. */
#include "base/text.h"
#include "storage/cloud/spare_copy.h"
#include "storage/s3/call.h"
#include "storage/s3/refusal.h"

/* A missing bucket is a 404 too. */
err *s3_proves_absence(const cloud_call *call, bool *absent)
{
    *absent = cloud_refused_with(call, 404, "NoSuchKey");
    if (*absent && text_equal(http_header(&call->reply, "x-amz-delete-marker"), "true"))
        bucket_of(call)->has_met_deleted = true;
    return NULL;
}

err *s3_read_with_query(store *s, const char *key, const char *query, uint64_t offset, uint64_t length,
                        sink out, uint64_t *object_size)
{
    AUTO_CLOUD_CALL cloud_call call = s3_call_new((s3_bucket *)s, "GET", key);
    call.query = query;
    return spare_copy_read(&call, S3_SPARE_COPY_HEADER, refusal_is_cold, offset, length, out, object_size);
}

err *s3_read(store *s, const char *key, uint64_t offset, uint64_t length, sink out, uint64_t *object_size)
{
    return s3_read_with_query(s, key, NULL, offset, length, out, object_size);
}

/*
 * A refused HEAD has no body to say why, be it the clock, the region or an expired token. A GET does, and
 * has the cause corrected or explained. Some stores answer it with 416 for an empty object.
 */
static err *ask_why(cloud_store *cloud, const char *key, bool *absent)
{
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new(cloud, "GET", key);
    trimmer nothing = {0};
    call.stream = trimmer_sink(&nothing);
    cloud_set_header(&call, "range", "bytes=0-0");
    err *e = cloud_run(&call);
    *absent = cloud_refused_with(&call, 404, "NoSuchKey");
    return err_ignore_if(*absent || cloud_refused_with(&call, 416, NULL) || refusal_is_cold(&call), e);
}

err *s3_inspect(cloud_store *cloud, const char *key, cloud_object *out)
{
    *out = (cloud_object){0};
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new(cloud, "HEAD", key);
    err *e = cloud_run(&call);
    for (int round = 0; round < 3 && call.refused && call.reply.status != 404 && !err_is(e, ERR_TRANSIENT);
         round++) {
        err_free(e);
        bool absent = false;
        TRY(ask_why(cloud, key, &absent));
        if (absent)
            return NULL;
        e = cloud_run(&call);
    }
    if (cloud_refused_with(&call, 404, NULL)) {
        err_free(e);
        return NULL;
    }
    TRY(e);
    const char *writer = http_header(&call.reply, S3_WRITER_HEADER);
    out->exists = true;
    out->writer = label_of("%s", writer ? writer : "");
    if (!http_header_number(&call.reply, "content-length", &out->size))
        out->size = STORE_TO_END;
    return NULL;
}
