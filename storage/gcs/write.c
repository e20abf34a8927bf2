/* Writing an object in one request, and copying one within the bucket. */
#include <string.h>

#include "base/text.h"
#include "storage/cloud/creation.h"
#include "storage/cloud/encoding.h"
#include "storage/cloud/listing.h"
#include "storage/gcs/bucket.h"

err *gcs_describe_object(cloud_store *cloud, const char *key, const label *token, json_t **out)
{
    AUTO_OBJECT_RULES object_rules rules = {0};
    TRY(cloud_rules_for(cloud, key, &rules));
    *out = json_pack("{ss ss* s{ss}}", "contentType", "application/octet-stream", "storageClass",
                     rules.storage_class, "metadata", GCS_WRITER_NAME, token->text);
    return NULL;
}

static err *react(cloud_creation *c, err **refusal)
{
    c->done = !*refusal;
    if (!c->conditional || !cloud_refused_with(c->call, 412, NULL))
        return NULL;
    *refusal = err_as(ERR_TRANSIENT, *refusal);
    return creation_look(c);
}

/* The token is random and so makes a boundary that the data does not hold. */
static err *write_head(const cloud_store *cloud, const char *key, const json_t *description, const label *crc,
                       const char *boundary, buf *out)
{
    AUTO_FREE char *name = cloud_whole_key(cloud, key);
    AUTO_JSON json_t *object = json_deep_copy(description);
    if (json_object_set_new(object, "name", json_string(name)) != 0)
        return err_new(ERR_INVALID, "the name is not UTF-8");
    json_object_set_new(object, "crc32c", json_string(crc->text));
    buf_printf(out, "--%s\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n", boundary);
    json_print(object, 0, out);
    buf_printf(out, "\r\n--%s\r\nContent-Type: application/octet-stream\r\n\r\n", boundary);
    return NULL;
}

err *gcs_upload(cloud_store *cloud, const char *key, const json_t *description, const label *token,
                const struct iovec *buffers, size_t count, bool overwrite)
{
    label crc = crc32c_label(buffers, count), boundary = creation_new_token();
    label tail = label_of("\r\n--%s--\r\n", boundary.text);
    AUTO_BUF buf head = {0}, path = {0};
    TRY(write_head(cloud, key, description, &crc, boundary.text, &head));
    AUTO_FREE struct iovec *body = mem_zeroed(count + 2, sizeof *body);
    body[0] = (struct iovec){head.data, head.length};
    for (size_t i = 0; i < count; i++)
        body[i + 1] = buffers[i];
    body[count + 1] = (struct iovec){tail.text, strlen(tail.text)};

    buf_puts(&path, "/upload/storage/v1");
    gcs_append_object(&path, cloud, NULL);
    AUTO_FREE char *type = str_format("multipart/related; boundary=%s", boundary.text);
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new(cloud, "POST", key);
    call.path = path.data;
    call.query = overwrite ? "uploadType=multipart" : "ifGenerationMatch=0&uploadType=multipart";
    call.result = "storage#object";
    call.body = body;
    call.body_count = count + 2;
    cloud_set_header(&call, "content-type", type);
    TRY(creation_run(&(cloud_creation){&call, token, !overwrite}, react));
    const char *echo = json_member_text(call.json, "crc32c");
    if (echo && !text_equal(echo, crc.text))
        return err_new(ERR_CORRUPT, "the store accepted bytes with CRC-32C %.16s, but %s was sent", echo,
                       crc.text);
    return NULL;
}

err *gcs_write(store *s, const char *key, const struct iovec *buffers, size_t count, bool overwrite)
{
    label token = creation_new_token();
    AUTO_JSON json_t *description = NULL;
    TRY(gcs_describe_object((cloud_store *)s, key, &token, &description));
    return gcs_upload((cloud_store *)s, key, description, &token, buffers, count, overwrite);
}

/* A large object, or one that changes its class, takes several of these. */
static err *rewrite_some(cloud_store *cloud, const char *to, const char *path, const char *generation,
                         const buf *body, page_cursor *cursor, bool *done)
{
    AUTO_BUF buf query = {0};
    if (cursor->token)
        url_add_parameter(&query, "rewriteToken", cursor->token);
    if (generation)
        url_add_parameter(&query, "sourceGeneration", generation);
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new(cloud, "POST", to);
    call.path = path;
    call.query = query.data;
    call.result = "storage#rewriteResponse";
    cloud_set_body(&call, "application/json", body);
    VEC_EACH (header, &cloud->key_headers)
        strings_add(&call.headers, str_format("x-goog-copy-source-%s", *header + strlen("x-goog-")));
    TRY(cloud_run(&call));
    *done = json_is_true(json_object_get(call.json, "done"));
    if (!*done &&
        !err_succeeded(page_cursor_advance(cursor, json_member_text(call.json, "rewriteToken"), true)))
        return err_new(ERR_SYSTEM, "the copy makes no headway");
    return NULL;
}

err *gcs_copy_version(store *s, const char *from, const char *version, const char *to)
{
    cloud_store *cloud = (cloud_store *)s;
    label token = creation_new_token();
    AUTO_JSON json_t *description = NULL;
    TRY(gcs_describe_object(cloud, to, &token, &description));
    AUTO_BUF buf path = {0}, body = {0};
    json_print(description, 0, &body);
    buf_puts(&path, "/storage/v1");
    gcs_append_object(&path, cloud, from);
    buf_puts(&path, "/rewriteTo");
    gcs_append_object(&path, cloud, to);
    page_cursor cursor = {0};
    err *e = NULL;
    for (bool done = false; !done && !e;)
        e = rewrite_some(cloud, to, path.data, version, &body, &cursor, &done);
    free(cursor.token);
    return e;
}
