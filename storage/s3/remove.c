/* Deleting in batches. A key that a batch does not confirm gets a request, and retries, of its own. */
#include <string.h>

#include "base/text.h"
#include "storage/s3/checksum.h"

#define BATCH_SIZE 1000

static err *remove_one(s3_bucket *bucket, const char *key)
{
    AUTO_CLOUD_CALL cloud_call call = s3_call_new(bucket, "DELETE", key);
    err *e = cloud_run(&call);
    return err_wrap(err_ignore_if(cloud_refused_with(&call, 404, "NoSuchKey"), e), "\"%s\"", key);
}

static void collect_gone(const s3_bucket *bucket, const xml *result, strings *gone)
{
    for (const xml *entry = result->first_child; entry; entry = entry->next) {
        const char *key = xml_text(entry, "Key");
        bool is_gone = text_equal(entry->name, "Deleted") || text_equal(xml_text(entry, "Code"), "NoSuchKey");
        if (is_gone && key && text_starts_with(key, bucket->cloud.prefix))
            strings_add(gone, str_copy(key + strlen(bucket->cloud.prefix)));
    }
}

/* Adds the keys that are certainly gone to `gone`: none, if the store takes no batches. */
static err *remove_batch(s3_bucket *bucket, char *const *keys, size_t count, strings *gone)
{
    AUTO_BUF buf body = {0};
    buf_puts(&body, "<Delete xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">");
    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *whole = str_format("%s%s", bucket->cloud.prefix, keys[i]);
        buf_puts(&body, "<Object>");
        xml_append_element(&body, "Key", whole);
        buf_puts(&body, "</Object>");
    }
    buf_puts(&body, "</Delete>");

    AUTO_CLOUD_CALL cloud_call call = s3_call_new(bucket, "POST", NULL);
    call.query = "delete=";
    call.result = "DeleteResult";
    cloud_set_body(&call, XML_TYPE, &body);
    TRY(checksum_set_md5(&call));
    err *e = cloud_run(&call);
    if (!e)
        collect_gone(bucket, call.document, gone);
    else if (call_may_be_unsupported(&call) || cloud_refused_with(&call, 405, NULL))
        bucket->batch_delete_rejected = true;
    else if (!cloud_refused_with(&call, 400, "MalformedXML")) /* XML cannot spell every key */
        return e;
    err_free(e);
    return NULL;
}

err *s3_remove(store *s, const strings *keys)
{
    s3_bucket *bucket = (s3_bucket *)s;
    for (size_t start = 0; start < keys->count; start += BATCH_SIZE) {
        size_t count = MIN(keys->count - start, BATCH_SIZE);
        AUTO_STRINGS strings gone = {0};
        if (!bucket->batch_delete_rejected)
            TRY(remove_batch(bucket, keys->items + start, count, &gone));
        for (size_t i = start; i < start + count; i++)
            if (!strings_contain(&gone, keys->items[i]))
                TRY(remove_one(bucket, keys->items[i]));
    }
    return NULL;
}
