/* Deleting objects. */
#include "storage/gcs/bucket.h"

static err *remove_one(cloud_store *cloud, const char *key)
{
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new(cloud, "DELETE", key);
    err *e = cloud_run(&call);
    return err_ignore_if(cloud_refused_with(&call, 404, NULL), e);
}

static err *append_request(const cloud_call *batch, const char *key, buf *out)
{
    buf_puts(out, "DELETE /storage/v1");
    gcs_append_object(out, batch->cloud, key);
    buf_puts(out, " HTTP/1.1\r\n\r\n");
    return NULL;
}

err *gcs_remove(store *s, const strings *keys)
{
    static const batch_form form = {100, "/batch/storage/v1", NULL, append_request, remove_one};
    return batch_remove((cloud_store *)s, &form, keys);
}
