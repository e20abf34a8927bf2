/*
 * Signs and sends a request, and decides what its reply means.
 *
 * Stores and proxies answer 200 with an error inside, or with half a document, so success takes the whole
 * expected reply. Three refusals are mended here and the request is sent again at once: a wrong region, a
 * skewed clock, and credentials that have been rotated. Whatever else may pass is repeated with backoff.
 */
#include "storage/s3/call.h"

#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "storage/aws/sigv4.h"
#include "storage/s3/refusal.h"

/* Larger bodies are covered by their signed checksum header alone, which spares a pass of SHA-256. */
#define SMALL_BODY (64 * KIB)

static label current_region(s3_bucket *bucket)
{
    pthread_mutex_lock(&bucket->region_lock);
    label region = bucket->region;
    pthread_mutex_unlock(&bucket->region_lock);
    return region;
}

static url address_of(const cloud_call *call, const char *region)
{
    const s3_bucket *bucket = bucket_of(call);
    AUTO_URL url endpoint = aws_route_endpoint(&bucket->route, region);
    AUTO_FREE char *key = call->key ? cloud_whole_key(call->cloud, call->key) : NULL;
    return aws_object_url(&endpoint, bucket->cloud.name, bucket->path_style, key);
}

static char *hash_payload(const cloud_call *call)
{
    if (buffers_length(call->body, call->body_count) > SMALL_BODY)
        return str_copy(SIGV4_UNSIGNED_PAYLOAD);
    AUTO_BUF buf whole = {0};
    for (size_t i = 0; i < call->body_count; i++)
        buf_append(&whole, call->body[i].iov_base, call->body[i].iov_len);
    return sigv4_hash(buf_text(&whole), whole.length);
}

/* Ranges and conditions stay unsigned, since caches and gateways may rewrite them. */
static bool is_signed(const char *header)
{
    return text_starts_with(header, "x-amz-") || text_starts_with(header, "content-");
}

static bool sets_the_same(const cloud_call *call, const char *header)
{
    VEC_EACH (own, &call->headers)
        if (strncmp(*own, header, strcspn(header, ":") + 1) == 0)
            return true;
    return false;
}

static void copy_headers(const cloud_call *call, bool signed_ones, strings *out)
{
    VEC_EACH (header, &call->headers)
        if (is_signed(*header) == signed_ones)
            strings_add(out, str_copy(*header));
    VEC_EACH (header, &bucket_of(call)->extra_headers)
        if (is_signed(*header) == signed_ones && !sets_the_same(call, *header))
            strings_add(out, str_copy(*header));
}

static err *send_signed(cloud_call *call, const credentials *keys, const char *region)
{
    AUTO_URL url address = address_of(call, region);
    AUTO_FREE char *payload_hash = hash_payload(call);
    AUTO_STRINGS strings headers = {0};
    copy_headers(call, true, &headers);
    strings_add(&headers, str_format("x-amz-content-sha256:%s", payload_hash));
    if (keys->key_id)
        sigv4_sign(&(sigv4_request){call->method, &address, call->query, payload_hash, "s3", region,
                                    cloud_now(call->cloud)},
                   keys, &headers);
    if (call->cloud->config->s3.sends_yandex_token)
        strings_add(&headers, str_format("x-yacloud-subjecttoken:%s", keys->token));
    copy_headers(call, false, &headers);
    return cloud_send(call, &address, call->query, &headers);
}

/* Success takes more than a status: a 200 can carry an error, or half a result. */
static err *read_reply(cloud_call *call, const credentials *keys)
{
    const buf *body = &call->reply.body;
    bool accepted = call->reply.status / 100 == 2;
    if (body->length > 0)
        err_free(xml_parse(body, &call->document));
    const char *root = call->document ? call->document->name : NULL;
    if (text_equal(root, "Error"))
        call->code = refusal_code(call->document);
    else if (accepted && (!call->result || text_equal(root, call->result)))
        return NULL;
    else if (accepted && (root || strcasestr(buf_text(body), "<html")))
        return err_hint(err_new(ERR_INVALID, "the reply is no %s", call->result),
                        "check that the endpoint is the store's S3 port, and the addressing style");
    else if (accepted || (!root && (strstr(buf_text(body), "<?xml") || strstr(buf_text(body), "<Error"))))
        return err_new(ERR_TRANSIENT, "the reply (HTTP %d) is cut off or garbled", call->reply.status);
    call->refused = true;
    return refusal_explain(call, keys);
}

static bool may_be_in_another_region(const cloud_call *call)
{
    static const char *const codes[] = {"PermanentRedirect", "AuthorizationHeaderMalformed",
                                        "IllegalLocationConstraintException", NULL};
    int status = call->reply.status;
    return status == 301 || status == 302 || status == 307 || (call->code && text_among(call->code, codes));
}

/* Empty if the reply names none. */
static label region_named(const cloud_call *call)
{
    const char *named = http_header(&call->reply, "x-amz-bucket-region");
    if (!named)
        named = xml_text(call->document, "Region");
    /* R2 refuses the names of Amazon's regions, and takes this one for any bucket. */
    if (!named && text_equal(call->code, "InvalidRegionName"))
        named = "auto";
    return label_of("%s", named && aws_is_region(named) ? named : "");
}

/* HeadBucket names the region even when it refuses. If it fails for the moment, so does `*outcome`. */
static label ask_for_region(const cloud_call *call, const credentials *keys, const char *used, err **outcome)
{
    AUTO_CLOUD_CALL cloud_call question = cloud_call_new(call->cloud, "HEAD", NULL);
    err *e = send_signed(&question, keys, used);
    if (err_is(e, ERR_TRANSIENT) || http_status_may_pass(question.reply.status))
        *outcome = err_as(ERR_TRANSIENT, *outcome);
    err_free(e);
    return region_named(&question);
}

static bool correct_region(cloud_call *call, const credentials *keys, const char *used, err **outcome)
{
    bool is_suspect = may_be_in_another_region(call);
    if (call->region_corrected || (!is_suspect && call->reply.status != 400))
        return false;
    label region = region_named(call);
    if (!*region.text && is_suspect)
        region = ask_for_region(call, keys, used, outcome);
    const char *named = region.text;
    if (!*named || text_equal(named, used))
        return false;
    log_debug("bucket \"%s\" is in region %s, not %s", call->cloud->name, named, used);
    pthread_mutex_lock(&bucket_of(call)->region_lock);
    bucket_of(call)->region = region;
    pthread_mutex_unlock(&bucket_of(call)->region_lock);
    call->region_corrected = true;
    return true;
}

static void learn_from_headers(const cloud_call *call)
{
    const char *encryption = http_header(&call->reply, S3_SSE_HEADER);
    if (encryption && text_starts_with(encryption, "aws:kms"))
        bucket_of(call)->has_met_kms = true;
    const char *server = http_header(&call->reply, "server");
    bucket_of(call)->keeps_piece_conditions = text_equal(server, "AmazonS3") || text_equal(server, "MinIO");
}

/* True if the request should be sent again at once. */
static bool mend(cloud_call *call, const credentials *used, const char *region, err **outcome)
{
    if (correct_region(call, used, region, outcome))
        return true;
    if (text_equal(call->code, "RequestTimeTooSkewed"))
        return cloud_adopt_clock(call);
    return refusal_blames_credentials(call) &&
           cloud_renew_credentials(call, region, used, refusal_is_expiry(call), outcome);
}

err *s3_attempt(cloud_call *call)
{
    for (;;) {
        cloud_forget_reply(call);
        label region = current_region(bucket_of(call));
        AUTO_CREDENTIALS credentials keys = {0};
        TRY(cloud_credentials(call, region.text, NULL, &keys));
        TRY(send_signed(call, &keys, region.text));
        learn_from_headers(call);
        err *e = read_reply(call, &keys);
        if (!call->refused || !mend(call, &keys, region.text, &e))
            return e;
        err_free(e);
    }
}

bool call_may_be_unsupported(const cloud_call *call)
{
    static const char *const codes[] = {
        "NotImplemented",  "NotSupported",   "UnsupportedHeader", "UnsupportedArgument",
        "InvalidArgument", "InvalidRequest", "BadRequest",        NULL};
    return cloud_refused_with(call, 501, NULL) ||
           (cloud_refused_with(call, 400, NULL) && (!call->code || text_among(call->code, codes)));
}
