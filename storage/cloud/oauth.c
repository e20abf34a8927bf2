#include "storage/cloud/oauth.h"

#include <string.h>

#include "base/text.h"
#include "storage/http/url.h"

#define LOCAL_SERVICE_SECONDS 5
/* A new pod's identity takes some seconds to be known everywhere. */
#define PROVIDED_PATIENCE_SECONDS 15
/* For an answer that gives no end, or one that cannot be believed. */
#define USUAL_LIFE_SECONDS 3600
#define LONGEST_LIFE_SECONDS (7 * 86400)

typedef struct {
    token_search search;
    token_source source;
} token_finder;

static err *find(void *context, const char *region, instant clock_offset, credentials *out)
{
    (void)region;
    token_finder *finder = context;
    token_search *search = &finder->search;
    search->store_offset = clock_offset;
    err *e = finder->source(search, out);
    if (!e) {
        search->has_worked = true;
        search->failing_since = 0;
        return NULL;
    }
    if (search->failing_since == 0)
        search->failing_since = clock_elapsed();
    bool is_early =
        search->is_provided && clock_elapsed() - search->failing_since < PROVIDED_PATIENCE_SECONDS;
    return (search->has_worked || is_early) && !err_is(e, ERR_CANCELLED) ? err_as(ERR_TRANSIENT, e) : e;
}

static void free_finder(void *context)
{
    http_client_free(((token_finder *)context)->search.http);
    free(context);
}

credential_cache *token_cache_new(const store_config *config, http_config http, token_source source)
{
    token_finder *finder = NEW(token_finder);
    *finder = (token_finder){{.config = config, .http = http_client_new(http)}, source};
    return credential_cache_of((credential_finder){find, free_finder, finder});
}

static err *check_address(const token_request *request)
{
    const char *target = request->url;
    if (!http_is_word(target) ||
        !(text_starts_with(target, "http://") || text_starts_with(target, "https://")))
        return err_new(ERR_INVALID, "its address is not an http or https URL");
    const char *host = strchr(target, '/') + 2;
    AUTO_FREE char *origin = str_copy_n(target, (size_t)(host - target) + strcspn(host, "/?"));
    AUTO_URL url parsed = {0};
    TRY(url_parse_endpoint(origin, &parsed));
    if (!request->is_local && !url_is_private(&parsed))
        return err_new(ERR_INVALID, "a secret would go to %s in the clear; use https", parsed.host);
    return NULL;
}

/* OAuth's errors have "error" and "error_description"; those of Google's other services nest a message. */
static err *explain(const http_reply *reply, const char *secret)
{
    AUTO_JSON json_t *document = NULL;
    err_free(json_parse(&reply->body, &document));
    const char *code = json_member_text(document, "error");
    const char *words = code ? json_member_text(document, "error_description")
                             : json_member_text(json_object_get(document, "error"), "message");
    err_kind kind = http_status_may_pass(reply->status) || reply->status == 410 ? ERR_TRANSIENT : ERR_DENIED;
    if (!words || (secret && strstr(words, secret)))
        words = "";
    return err_new(kind, "it answered HTTP %d%s%.80s%s%.*s", reply->status, code ? ", " : "",
                   code ? code : "", *words ? ": " : "", (int)MIN(strcspn(words, "\r\n"), 300), words);
}

err *token_ask(token_search *search, token_request request, buf *answer)
{
    TRY(check_address(&request));
    AUTO_STRINGS strings headers = {0};
    for (size_t i = 0; request.headers && i < request.headers->count; i++) {
        if (strpbrk(request.headers->items[i], "\r\n"))
            return err_new(ERR_INVALID, "a header for it has a line break");
        strings_add(&headers, str_copy(request.headers->items[i]));
    }
    struct iovec body = {0};
    if (request.body) {
        body = (struct iovec){request.body->data, request.body->length};
        strings_add(&headers,
                    str_format("content-type:%s",
                               request.body_type ? request.body_type : "application/x-www-form-urlencoded"));
    }
    http_request exchange = {.method = request.body ? "POST" : "GET",
                             .url = request.url,
                             .headers = &headers,
                             .body = &body,
                             .body_count = request.body != NULL,
                             .stall_timeout =
                                 request.is_local ? LOCAL_SERVICE_SECONDS : search->config->stall_timeout,
                             .direct = request.is_local};
    AUTO_HTTP_REPLY http_reply reply = {0};
    TRY(http_send(search->http, &exchange, &reply));
    instant date = 0;
    if (http_date(&reply, &date))
        search->service_offset = date - clock_now();
    if (reply.status != 200)
        return explain(&reply, request.secret);
    buf_append(answer, reply.body.data, reply.body.length);
    return NULL;
}

/* Azure's metadata service writes its numbers as strings. */
static bool member_seconds(const json_t *document, const char *name, uint64_t *out)
{
    const char *text = json_member_text(document, name);
    return (text ? err_succeeded(parse_number(text, out)) : json_member_u64(document, name, out)) &&
           *out < INT64_MAX / 2 / MICROS_PER_SECOND;
}

static instant time_left(const json_t *document, instant service_now)
{
    uint64_t seconds = 0;
    instant end = 0;
    const char *end_text = json_member_text(document, "expireTime");
    if (member_seconds(document, "expires_in", &seconds))
        return (instant)seconds * MICROS_PER_SECOND;
    if (member_seconds(document, "expires_on", &seconds))
        return (instant)seconds * MICROS_PER_SECOND - service_now;
    if (end_text && err_succeeded(parse_instant(end_text, &end)))
        return end - service_now;
    return USUAL_LIFE_SECONDS * MICROS_PER_SECOND;
}

err *token_parse(const buf *answer, instant now, instant service_now, credentials *out)
{
    AUTO_JSON json_t *document = NULL;
    TRY(err_as(ERR_TRANSIENT, json_parse(answer, &document)));
    const char *token = json_member_text(document, "access_token");
    if (!token)
        token = json_member_text(document, "accessToken");
    if (!token || !http_is_word(token))
        return err_new(ERR_DENIED, "its answer has no access token");
    instant left = time_left(document, service_now);
    *out = (credentials){.token = str_copy(token),
                         .expires = now + CLAMP(left, 0, LONGEST_LIFE_SECONDS * MICROS_PER_SECOND),
                         .renewable = true};
    return NULL;
}

err *token_fetch(token_search *search, token_request request, const char *source, credentials *out)
{
    AUTO_BUF buf answer = {0};
    instant asked = clock_now();
    TRY(token_ask(search, request, &answer));
    TRY(token_parse(&answer, asked + search->store_offset, asked + search->service_offset, out));
    out->source = str_copy(source);
    return NULL;
}
