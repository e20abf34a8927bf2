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
#include "storage/aws/profile.h"
#include "storage/aws/sigv4.h"
#include "storage/s3/refusal.h"

#define DEFAULT_REGION "us-east-1"
/* Larger bodies are covered by their signed checksum header alone, which spares a pass of SHA-256. */
#define SMALL_BODY (64 * KIB)
/* With backoff, this waits some five seconds for whatever rotates the credentials. */
#define MAX_RENEWALS 7

s3_call call_new(s3_bucket *bucket, const char *method, const char *key)
{
    s3_call call = {
        .bucket = bucket, .method = method, .key = key, .retry = retry_begin(bucket->config->retry_timeout)};
    for (size_t i = 0; key && !text_equal(method, "DELETE") && i < bucket->key_headers.count; i++)
        strings_add(&call.headers, str_copy(bucket->key_headers.items[i]));
    return call;
}

static void forget_reply(s3_call *call)
{
    http_reply_free(&call->reply);
    xml_free(&call->document);
    call->code = NULL;
    call->refused = false;
}

void call_free(s3_call *call)
{
    forget_reply(call);
    strings_free(&call->headers);
}

void call_set_header(s3_call *call, const char *name, const char *value)
{
    VEC_EACH (header, &call->headers) {
        if (text_starts_with(*header, name) && (*header)[strlen(name)] == ':') {
            free(*header);
            *header = call->headers.items[--call->headers.count];
            break;
        }
    }
    if (value)
        strings_add(&call->headers, str_format("%s:%s", name, value));
}

void call_set_xml_body(s3_call *call, const buf *document)
{
    call->xml_body = (struct iovec){document->data, document->length};
    call->body = &call->xml_body;
    call->body_count = 1;
    call_set_header(call, "content-type", "application/xml");
}

static label first_region(const s3_config *config)
{
    if (config->region)
        return label_of("%s", config->region);
    AUTO_FREE char *of_profile = profile_region(&config->aws);
    return label_of("%s", of_profile && aws_is_region(of_profile) ? of_profile : DEFAULT_REGION);
}

static label current_region(s3_bucket *bucket)
{
    pthread_mutex_lock(&bucket->region_lock);
    if (!*bucket->region.text)
        bucket->region = first_region(&bucket->config->s3);
    label region = bucket->region;
    pthread_mutex_unlock(&bucket->region_lock);
    return region;
}

static url address_of(const s3_call *call, const char *region)
{
    const s3_bucket *bucket = call->bucket;
    AUTO_URL url aws = bucket->endpoint.host ? (url){0} : aws_endpoint("s3", region);
    AUTO_FREE char *key = call->key ? str_format("%s%s", bucket->prefix, call->key) : NULL;
    return aws_object_url(aws.host ? &aws : &bucket->endpoint, bucket->name, bucket->path_style, key);
}

static char *hash_payload(const s3_call *call)
{
    if (buffers_length(call->body, call->body_count) > SMALL_BODY)
        return str_copy(SIGV4_UNSIGNED_PAYLOAD);
    AUTO_BUF buf whole = {0};
    for (size_t i = 0; i < call->body_count; i++)
        buf_append(&whole, call->body[i].iov_base, call->body[i].iov_len);
    return sigv4_hash(buf_text(&whole), whole.length);
}

/* Ranges and conditions stay unsigned, since caches and gateways may rewrite them. */
static void copy_headers(const s3_call *call, bool signed_ones, strings *out)
{
    VEC_EACH (header, &call->headers)
        if ((text_starts_with(*header, "x-amz-") || text_starts_with(*header, "content-")) == signed_ones)
            strings_add(out, str_copy(*header));
}

static err *send_signed(s3_call *call, const credentials *keys, const char *region)
{
    s3_bucket *bucket = call->bucket;
    AUTO_URL url address = address_of(call, region);
    AUTO_FREE char *payload_hash = hash_payload(call);
    AUTO_STRINGS strings headers = {0};
    copy_headers(call, true, &headers);
    strings_add(&headers, str_format("x-amz-content-sha256:%s", payload_hash));
    sigv4_sign(&(sigv4_request){call->method, &address, call->query, payload_hash, "s3", region,
                                clock_now() + bucket->clock_offset},
               keys, &headers);
    copy_headers(call, false, &headers);
    /* A proxy that remembers an absent object would hide a later term, or the next segment. */
    if (text_equal(call->method, "GET") || text_equal(call->method, "HEAD"))
        strings_add(&headers, str_copy("cache-control:no-cache"));

    AUTO_FREE char *target = url_text(&address, call->query);
    http_request request = {.method = call->method,
                            .url = target,
                            .headers = &headers,
                            .body = call->body,
                            .body_count = call->body_count,
                            .stream = call->stream,
                            .stall_timeout = bucket->config->stall_timeout,
                            .reconnect = call->reconnect,
                            .ask_first = call->ask_first};
    instant asked = clock_now(), date = 0;
    err *e = http_send(bucket->http, &request, &call->reply);
    if (http_date(&call->reply, &date))
        clock_bounds_note(&bucket->dates, asked, date, clock_now());

    if (call->reply.sent > call->most_sent) {
        call->most_sent = call->reply.sent;
        retry_note_progress(&call->retry, call->reply.sent_at);
    }
    /* A store that refuses a large body and hangs up may do so before its answer can be read. */
    call->ask_first = e && (call->ask_first || call->reply.sent > SMALL_BODY);
    call->reconnect = call->reply.status >= 500;
    if (err_is(e, ERR_TRANSIENT) && call->reply.status == 0)
        e = err_hint(e, "check that the store at %s is up, and the endpoint's scheme and port", address.host);
    return e;
}

/* Success takes more than a status: a 200 can carry an error, or half a result. */
static err *read_reply(s3_call *call, const credentials *keys)
{
    const buf *body = &call->reply.body;
    bool accepted = call->reply.status / 100 == 2;
    if (accepted && call->reply.sent < buffers_length(call->body, call->body_count))
        return err_new(ERR_TRANSIENT, "the server reported success before it had all the bytes");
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

static bool correct_region(s3_call *call, const char *used)
{
    int status = call->reply.status;
    const char *named = http_header(&call->reply, "x-amz-bucket-region");
    if (!named)
        named = xml_text(call->document, "Region");
    if (call->region_corrected || (status != 301 && status != 307 && status != 400) || !named ||
        !aws_is_region(named) || text_equal(named, used))
        return false;
    log_debug("bucket \"%s\" is in region %s, not %s", call->bucket->name, named, used);
    pthread_mutex_lock(&call->bucket->region_lock);
    call->bucket->region = label_of("%s", named);
    pthread_mutex_unlock(&call->bucket->region_lock);
    call->region_corrected = true;
    return true;
}

/* Always takes the store's time, but only the first correction skips the backoff. */
static bool correct_clock(s3_call *call)
{
    instant theirs = 0;
    if (!text_equal(call->code, "RequestTimeTooSkewed") || !http_date(&call->reply, &theirs))
        return false;
    instant offset = theirs - clock_now();
    instant before = atomic_exchange(&call->bucket->clock_offset, offset);
    if (llabs(offset - before) > 60 * MICROS_PER_SECOND)
        log_warning("this machine's clock is %s %s the store's; signing with the store's time",
                    format_duration((double)llabs(offset) / 1e6).text, offset > 0 ? "behind" : "ahead of");
    bool first = !call->clock_corrected;
    call->clock_corrected = true;
    return first;
}

static err *get_credentials(s3_bucket *bucket, const char *region, const credentials *rejected,
                            credentials *out)
{
    return credential_cache_get(bucket->credentials, region, clock_now() + bucket->clock_offset, rejected,
                                out);
}

/* True if there are other credentials to try at once. Otherwise `*outcome` says whether to wait for some. */
static bool renew_credentials(s3_call *call, const credentials *used, const char *region, err **outcome)
{
    if (!used->renewable || !refusal_blames_credentials(call) || call->renewals++ >= MAX_RENEWALS)
        return false;
    AUTO_CREDENTIALS credentials fresh = {0};
    err *e = get_credentials(call->bucket, region, used, &fresh);
    if (e) {
        e = err_wrap(e, "%s", err_message(*outcome));
        *outcome = err_first(e, *outcome);
        return false;
    }
    bool changed = !credentials_equal(&fresh, used);
    if (changed && call->renewals == 1)
        return true;
    if (changed || refusal_is_expiry(call))
        *outcome = err_as(ERR_TRANSIENT, *outcome);
    return false;
}

err *call_attempt(s3_call *call)
{
    for (;;) {
        forget_reply(call);
        label region = current_region(call->bucket);
        AUTO_CREDENTIALS credentials keys = {0};
        TRY(get_credentials(call->bucket, region.text, NULL, &keys));
        TRY(send_signed(call, &keys, region.text));
        err *e = read_reply(call, &keys);
        if (!call->refused || !(correct_region(call, region.text) || correct_clock(call) ||
                                renew_credentials(call, &keys, region.text, &e)))
            return e;
        err_free(e);
    }
}

bool call_retry_after(s3_call *call, err **outcome)
{
    if (!*outcome)
        return false;
    const s3_bucket *bucket = call->bucket;
    AUTO_FREE char *action =
        str_format("%s s3://%s/%s%s", call->method, bucket->name, bucket->prefix, call->key ? call->key : "");
    bool again = retry_after(&call->retry, outcome, action);
    /* Callers must not mistake a cancellation for the refusal that came before it. */
    if (err_is(*outcome, ERR_CANCELLED))
        forget_reply(call);
    return again;
}

void call_note_progress(s3_call *call)
{
    retry_note_progress(&call->retry, clock_elapsed());
    call->renewals = 0;
}

err *call_run(s3_call *call)
{
    err *e = NULL;
    do
        e = call_attempt(call);
    while (call_retry_after(call, &e));
    return e;
}

bool call_refused_with(const s3_call *call, int status, const char *code)
{
    return call->refused && call->reply.status == status && (!code || text_equal(call->code, code));
}

bool call_may_be_unsupported(const s3_call *call)
{
    static const char *const codes[] = {
        "NotImplemented",  "NotSupported",   "UnsupportedHeader", "UnsupportedArgument",
        "InvalidArgument", "InvalidRequest", "BadRequest",        NULL};
    return call_refused_with(call, 501, NULL) ||
           (call_refused_with(call, 400, NULL) && (!call->code || text_among(call->code, codes)));
}
