/*
 * Authorises and sends a request of the JSON API, and decides what its reply means.
 *
 * A missing bucket, a missing object and a server that is no store all answer 404, and a recovery ends on an
 * absent object. So absence is proven by a listing of that key. Only for a minute after such a proof is the
 * service's own wording of a 404 believed, which spares a waiting standby half of its requests.
 */
#include <string.h>

#include "base/text.h"
#include "storage/gcs/bucket.h"

#define BUCKET_KNOWN_SECONDS 60

void gcs_append_object(buf *path, const cloud_store *cloud, const char *key)
{
    buf_printf(path, "/b/%s/o%s", cloud->name, key ? "/" : "");
    if (key) {
        AUTO_FREE char *whole = cloud_whole_key(cloud, key);
        url_encode(path, whole, false);
    }
}

bool gcs_member_number(const json_t *object, const char *name, uint64_t *out)
{
    const char *text = json_member_text(object, name);
    return text && err_succeeded(parse_number(text, out));
}

static err *send_authorised(cloud_call *call, const credentials *who)
{
    const url *endpoint = &((gcs_bucket *)call->cloud)->endpoint;
    AUTO_BUF buf path = {0};
    buf_printf(&path, "%s%s", endpoint->path, call->path ? call->path : "/storage/v1");
    if (!call->path)
        gcs_append_object(&path, call->cloud, call->key);
    AUTO_STRINGS strings headers = {0};
    VEC_EACH (header, &call->headers)
        strings_add(&headers, str_copy(*header));
    if (who->token)
        strings_add(&headers, str_format("authorization:Bearer %s", who->token));
    return cloud_send(call, &(url){endpoint->tls, endpoint->host, path.data}, call->query, &headers);
}

static err *not_google(const char *what)
{
    return err_hint(err_new(ERR_INVALID, "the reply is no %s", what),
                    "check that the endpoint serves the JSON API of Google Cloud Storage");
}

static err *read_reply(cloud_call *call, const credentials *used)
{
    bool accepted = call->reply.status / 100 == 2;
    if (accepted && !call->result)
        return NULL;
    err_free(json_parse(&call->reply.body, &call->json));
    if (accepted && !call->json && !strcasestr(buf_text(&call->reply.body), "<html"))
        return err_new(ERR_TRANSIENT, "the reply (HTTP %d) is cut off or garbled", call->reply.status);
    if (accepted)
        return text_equal(json_member_text(call->json, "kind"), call->result) ? NULL
                                                                              : not_google(call->result);
    const json_t *causes = json_object_get(json_object_get(call->json, "error"), "errors");
    call->code = json_member_text(json_array_get(causes, 0), "reason");
    call->refused = true;
    return gcs_explain(call, used);
}

err *gcs_attempt(cloud_call *call)
{
    for (;;) {
        cloud_forget_reply(call);
        AUTO_CREDENTIALS credentials who = {0};
        TRY(cloud_credentials(call, NULL, NULL, &who));
        TRY(send_authorised(call, &who));
        err *e = read_reply(call, &who);
        if (!cloud_refused_with(call, 401, NULL) ||
            !cloud_renew_credentials(call, NULL, &who, who.expires <= cloud_now(call->cloud), &e))
            return e;
        err_free(e);
    }
}

err *gcs_inspect(cloud_store *cloud, const char *key, cloud_object *out)
{
    *out = (cloud_object){0};
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new(cloud, "GET", key);
    call.query = "fields=kind%2Csize%2Cmetadata";
    call.result = "storage#object";
    err *e = cloud_run(&call);
    if (e)
        return err_ignore_if(cloud_refused_with(&call, 404, NULL), e);
    const char *writer = json_member_text(json_object_get(call.json, "metadata"), GCS_WRITER_NAME);
    out->exists = true;
    out->writer = label_of("%s", writer ? writer : "");
    if (!gcs_member_number(call.json, "size", &out->size))
        out->size = STORE_TO_END;
    return NULL;
}

err *gcs_proves_absence(const cloud_call *call, bool *absent)
{
    gcs_bucket *bucket = (gcs_bucket *)call->cloud;
    *absent = clock_elapsed() < bucket->bucket_known_until &&
              text_starts_with(gcs_refusal_message(call), "No such object");
    if (*absent)
        return NULL;
    AUTO_LISTING store_listing first = {0};
    TRY(gcs_list(&bucket->cloud.base, &(store_query){.prefix = call->key, .limit = 1}, &first));
    bucket->bucket_known_until = clock_elapsed() + BUCKET_KNOWN_SECONDS;
    /* The current object says nothing of an older generation. */
    *absent =
        first.count == 0 || !text_equal(first.items[0].key, call->key) || strstr(call->query, "generation=");
    return NULL;
}
