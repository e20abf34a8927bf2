#include "storage/cloud/call.h"

#include <string.h>

#include "base/log.h"
#include "base/text.h"

#define LARGE_BODY (64 * KIB)
/* Of credentials that the store calls wrong. Those that have expired are renewed for as long as retries last.
 */
#define MAX_RENEWALS 7

cloud_call cloud_call_new(cloud_store *cloud, const char *method, const char *key)
{
    cloud_call call = {
        .cloud = cloud, .method = method, .key = key, .retry = retry_begin(cloud->config->retry_timeout)};
    for (size_t i = 0; key && !text_equal(method, "DELETE") && i < cloud->key_headers.count; i++)
        strings_add(&call.headers, str_copy(cloud->key_headers.items[i]));
    return call;
}

void cloud_forget_reply(cloud_call *call)
{
    http_reply_free(&call->reply);
    xml_free(&call->document);
    json_decref(call->json);
    call->json = NULL;
    call->code = NULL;
    call->refused = false;
}

void cloud_call_free(cloud_call *call)
{
    cloud_forget_reply(call);
    strings_free(&call->headers);
}

void cloud_set_header(cloud_call *call, const char *name, const char *value)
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

void cloud_set_body(cloud_call *call, const char *content_type, const buf *document)
{
    call->document_body = (struct iovec){document->data, document->length};
    call->body = &call->document_body;
    call->body_count = 1;
    cloud_set_header(call, "content-type", content_type);
}

err *cloud_send(cloud_call *call, const url *address, const char *query, strings *headers)
{
    cloud_store *cloud = call->cloud;
    /* A proxy that remembers an absent object would hide a later term, or the next segment. */
    if (text_equal(call->method, "GET") || text_equal(call->method, "HEAD"))
        strings_add(headers, str_copy("cache-control:no-cache"));

    AUTO_FREE char *target = url_text(address, query);
    http_request request = {.method = call->method,
                            .url = target,
                            .headers = headers,
                            .body = call->body,
                            .body_count = call->body_count,
                            .stream = call->stream,
                            .stall_timeout = cloud->config->stall_timeout,
                            .reconnect = call->reconnect,
                            .ask_first = call->ask_first};
    instant asked = clock_now(), date = 0;
    err *e = http_send(cloud->http, &request, &call->reply);
    if (http_date(&call->reply, &date))
        clock_bounds_note(&cloud->dates, asked, date, clock_now());

    if (call->reply.sent > call->most_sent) {
        call->most_sent = call->reply.sent;
        retry_note_progress(&call->retry, call->reply.sent_at);
    }
    /* A store that refuses a large body and hangs up may do so before its answer can be read. */
    call->ask_first = e && (call->ask_first || call->reply.sent > LARGE_BODY);
    call->reconnect = call->reply.status >= 500;
    if (err_is(e, ERR_TRANSIENT) && call->reply.status == 0)
        return err_hint(e, "check that the store at %s is up, and the endpoint's scheme and port",
                        address->host);
    if (!e && call->reply.status / 100 == 2 &&
        call->reply.sent < buffers_length(call->body, call->body_count))
        return err_new(ERR_TRANSIENT, "the server reported success before it had all the bytes");
    return e;
}

/* Always takes the store's time, but only the first correction skips the backoff. */
bool cloud_adopt_clock(cloud_call *call)
{
    instant theirs = 0;
    if (!http_date(&call->reply, &theirs))
        return false;
    instant offset = theirs - clock_now();
    instant before = atomic_exchange(&call->cloud->clock_offset, offset);
    if (llabs(offset - before) > 60 * MICROS_PER_SECOND)
        log_warning("this machine's clock is %s %s the store's; signing with the store's time",
                    format_duration((double)llabs(offset) / 1e6).text, offset > 0 ? "behind" : "ahead of");
    bool first = !call->clock_corrected;
    call->clock_corrected = true;
    return first;
}

err *cloud_credentials(const cloud_call *call, const char *region, const credentials *rejected,
                       credentials *out)
{
    return credential_cache_get(call->cloud->credentials, region, cloud_now(call->cloud), rejected, out);
}

bool cloud_renew_credentials(cloud_call *call, const char *region, const credentials *used, bool have_expired,
                             err **outcome)
{
    if (!used->renewable || (call->renewals++ >= MAX_RENEWALS && !have_expired))
        return false;
    AUTO_CREDENTIALS credentials fresh = {0};
    err *e = cloud_credentials(call, region, used, &fresh);
    if (e) {
        e = err_wrap(e, "%s", err_message(*outcome));
        *outcome = err_first(e, *outcome);
        return false;
    }
    bool changed = !credentials_equal(&fresh, used);
    if (changed && call->renewals == 1)
        return true;
    if (changed || have_expired)
        *outcome = err_as(ERR_TRANSIENT, *outcome);
    return false;
}

err *cloud_describe_refusal(const cloud_call *call, const char *message, const credentials *used)
{
    bool quotable = message && *message && !(used->secret && strstr(message, used->secret)) &&
                    !(used->token && strstr(message, used->token));
    if (!call->code)
        return err_new(ERR_SYSTEM, "the server answered HTTP %d", call->reply.status);
    return err_new(ERR_SYSTEM, "%.80s (HTTP %d)%s%.300s", call->code, call->reply.status,
                   quotable ? ": " : "", quotable ? message : "");
}

err *cloud_attempt(cloud_call *call)
{
    return call->cloud->dialect->attempt(call);
}

bool cloud_retry_after(cloud_call *call, err **outcome)
{
    if (!*outcome)
        return false;
    const cloud_store *cloud = call->cloud;
    AUTO_FREE char *action = str_format("%s %s%s/%s%s", call->method, cloud->dialect->scheme, cloud->name,
                                        cloud->prefix, call->key ? call->key : "");
    bool again = retry_after(&call->retry, outcome, action);
    /* Callers must not mistake a cancellation for the refusal that came before it. */
    if (err_is(*outcome, ERR_CANCELLED))
        cloud_forget_reply(call);
    return again;
}

void cloud_note_progress(cloud_call *call)
{
    retry_note_progress(&call->retry, clock_elapsed());
    call->renewals = 0;
}

err *cloud_run(cloud_call *call)
{
    err *e = NULL;
    do
        e = cloud_attempt(call);
    while (cloud_retry_after(call, &e));
    return e;
}

bool cloud_refused_with(const cloud_call *call, int status, const char *code)
{
    return call->refused && call->reply.status == status && (!code || text_equal(call->code, code));
}
