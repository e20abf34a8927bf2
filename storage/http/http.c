/*
 * Runs one exchange on libcurl's multi interface, so that waiting can be cancelled.
 *
 * An exchange has no time limit, since a large body may take long on a slow network. It is abandoned only
 * when no byte has moved for the stall timeout, counting those that the kernel is still sending.
 */
#include "storage/http/http.h"

#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/mem.h"
#include "base/statsd.h"
#include "base/task.h"
#include "base/text.h"
#include "storage/http/connection.h"

#define POLL_MILLISECONDS 100
#define LARGE_BUFFER (256 * KIB)
#define MAX_HEADERS 256
#define MAX_COLLECTED_BODY (16 * MIB)

typedef struct {
    const http_request *request;
    http_reply *reply;
    connection *connection;
    size_t buffer, buffer_offset; /* the next byte of the body to send */
    uint64_t received, unsent;
    bool moved; /* since `drive` last looked */
    err *failure;
    char detail[CURL_ERROR_SIZE];
} exchange;

static size_t give_body(char *into, size_t size, size_t count, void *context)
{
    exchange *x = context;
    size_t room = size * count, given = 0;
    while (given < room && x->buffer < x->request->body_count) {
        const struct iovec *buffer = &x->request->body[x->buffer];
        size_t length = MIN(room - given, buffer->iov_len - x->buffer_offset);
        if (length > 0)
            memcpy(into + given, (const char *)buffer->iov_base + x->buffer_offset, length);
        given += length;
        x->buffer_offset += length;
        if (x->buffer_offset == buffer->iov_len) {
            x->buffer++;
            x->buffer_offset = 0;
        }
    }
    x->reply->sent += given;
    x->reply->sent_at = clock_elapsed();
    x->moved = true;
    return given;
}

/* libcurl starts over by itself when a connection that it reused turns out to be dead. */
static int rewind_body(void *context, curl_off_t offset, int origin)
{
    exchange *x = context;
    if (offset != 0 || origin != SEEK_SET)
        return CURL_SEEKFUNC_FAIL;
    x->buffer = x->buffer_offset = 0;
    x->reply->sent = 0;
    return CURL_SEEKFUNC_OK;
}

static size_t take_header(char *data, size_t size, size_t count, void *context)
{
    exchange *x = context;
    AUTO_FREE char *line = str_copy_n(data, size * count);
    char *colon = strchr(line, ':');
    x->moved = true;
    if (text_starts_with(line, "HTTP/")) {
        x->reply->status = (int)strtol(line + strcspn(line, " "), NULL, 10);
        strings_free(&x->reply->headers);
    } else if (colon && x->reply->headers.count < MAX_HEADERS) {
        *colon = '\0';
        strings_add(&x->reply->headers, str_format("%s:%s", line, text_trim(colon + 1)));
    }
    return size * count;
}

static size_t take_body(char *data, size_t size, size_t count, void *context)
{
    exchange *x = context;
    size_t length = size * count;
    if (x->failure || length == 0)
        return 0;
    x->moved = true;
    x->received += length;
    if (x->request->stream.write && x->reply->status / 100 == 2)
        x->failure = sink_write(x->request->stream, data, length);
    else if (x->received > MAX_COLLECTED_BODY)
        x->failure = err_new(ERR_SYSTEM, "the reply is larger than %s", format_size(MAX_COLLECTED_BODY).text);
    else
        buf_append(&x->reply->body, data, length);
    return x->failure ? 0 : length;
}

static struct curl_slist *header_list(const http_request *request)
{
    struct curl_slist *list =
        mem_required(curl_slist_append(NULL, request->ask_first ? "Expect: 100-continue" : "Expect:"));
    for (size_t i = 0; request->headers && i < request->headers->count; i++) {
        const char *header = request->headers->items[i];
        int name_length = (int)strcspn(header, ":");
        AUTO_FREE char *spaced = str_format("%.*s: %s", name_length, header, header + name_length + 1);
        list = mem_required(curl_slist_append(list, spaced));
    }
    return list;
}

static void set_options(exchange *x, struct curl_slist *headers)
{
    const http_request *request = x->request;
    CURL *easy = x->connection->easy;
    curl_easy_setopt(easy, CURLOPT_URL, request->url);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(easy, CURLOPT_NOBODY, (long)text_equal(request->method, "HEAD"));
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, x->detail);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, x);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, x);
    if (request->direct)
        curl_easy_setopt(easy, CURLOPT_PROXY, "");
    if (request->stream.write)
        curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)LARGE_BUFFER);
    if (text_equal(request->method, "PUT") || text_equal(request->method, "POST")) {
        uint64_t length = buffers_length(request->body, request->body_count);
        curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)length);
        curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, (long)CLAMP(length, 64 * KIB, LARGE_BUFFER));
        curl_easy_setopt(easy, CURLOPT_READFUNCTION, give_body);
        curl_easy_setopt(easy, CURLOPT_READDATA, x);
        curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, rewind_body);
        curl_easy_setopt(easy, CURLOPT_SEEKDATA, x);
    }
}

/* On a slow network the kernel's buffer can take longer to drain than a stall may last. */
static bool kernel_is_sending(exchange *x)
{
    uint64_t before = x->unsent;
    x->unsent = x->reply->sent > 0 ? connection_unsent(x->connection) : 0;
    if (x->unsent != before)
        x->reply->sent_at = clock_elapsed();
    return x->unsent != before;
}

/* Runs the exchange until it ends, with `*result`, or is given up. */
static err *drive(exchange *x, CURLcode *result)
{
    CURLM *multi = x->connection->multi;
    double limit = x->request->stall_timeout, moved_at = clock_elapsed();
    CURLMcode code = curl_multi_add_handle(multi, x->connection->easy);
    for (int running = 0; code == CURLM_OK;) {
        TRY(cancel_check());
        code = curl_multi_perform(multi, &running);
        if (code != CURLM_OK || !running)
            break;
        if (x->moved || kernel_is_sending(x))
            moved_at = clock_elapsed();
        else if (limit > 0 && clock_elapsed() - moved_at > limit)
            return err_new(ERR_TRANSIENT, "%s for %s",
                           x->reply->status >= 200 ? "the reply stalled" : "no answer",
                           format_duration(limit).text);
        x->moved = false;
        code = curl_multi_poll(multi, NULL, 0, POLL_MILLISECONDS, NULL);
    }
    int queued = 0;
    const CURLMsg *done = code == CURLM_OK ? curl_multi_info_read(multi, &queued) : NULL;
    if (!done)
        return err_new(ERR_SYSTEM, "libcurl: %s", curl_multi_strerror(code));
    *result = done->data.result;
    return NULL;
}

static err *explain(const http_config *config, CURLcode result, const char *detail)
{
    if (result == CURLE_OK)
        return NULL;
    err *e = err_new(ERR_TRANSIENT, "%s", *detail ? detail : curl_easy_strerror(result));
    if (result == CURLE_PEER_FAILED_VERIFICATION)
        return err_hint(err_as(ERR_INVALID, e),
                        "the server's certificate was refused: check the endpoint's host name, and give a "
                        "private authority's certificate as %s",
                        config->ca_setting);
    if (result == CURLE_SSL_CACERT_BADFILE)
        return err_hint(err_as(ERR_INVALID, e),
                        "check that the CA certificate file is readable and in PEM form");
    if (result == CURLE_SSL_CONNECT_ERROR &&
        (strstr(detail, "wrong version") || strstr(detail, "length too long")))
        return err_hint(err_as(ERR_INVALID, e),
                        "the server does not speak TLS: start the endpoint with http://");
    if (result == CURLE_WEIRD_SERVER_REPLY || result == CURLE_UNSUPPORTED_PROTOCOL)
        return err_hint(e, "the server does not speak HTTP: check the endpoint's scheme and port");
    if (result == CURLE_COULDNT_RESOLVE_HOST)
        return err_hint(e, "%s", config->unknown_host_hint);
    return result == CURLE_URL_MALFORMAT ? err_as(ERR_INVALID, e) : e;
}

static void log_exchange(const exchange *x, const err *e, double seconds)
{
    const char *target = x->request->url;
    /* The query of a local credential service may be what authorises us. */
    int shown = (int)strcspn(target, x->request->direct ? "?" : "");
    /* So may the signature of an Azure SAS. */
    const char *signature = strstr(target, "sig=");
    if (signature)
        shown = MIN(shown, (int)(signature - target));
    log_debug("%s %.*s: %s (%ju bytes out, %ju in, %.0f ms)", x->request->method, shown, target,
              e ? err_message(e) : label_of("%d", x->reply->status).text, (uintmax_t)x->reply->sent,
              (uintmax_t)x->received, seconds * 1000);
}

/* `*every_address` lets it go to an address that failed lately, and is set when there proves to be no other.
 */
static err *exchange_once(http_client *client, const http_request *request, http_reply *reply,
                          bool *every_address, bool *again)
{
    exchange x = {.request = request, .reply = reply};
    double started = clock_elapsed();
    TRY(connection_take(client, text_starts_with(request->url, "https:"),
                        request->reconnect || *every_address, &x.connection));
    connection *c = x.connection;
    c->tries_every_address = *every_address;
    struct curl_slist *headers = header_list(request);
    set_options(&x, headers);

    CURLcode result = CURLE_OK;
    err *e = drive(&x, &result);
    if (err_is(e, ERR_TRANSIENT))
        connection_avoid_peers(c);
    curl_multi_remove_handle(c->multi, c->easy);
    if (result == CURLE_COULDNT_CONNECT && c->has_passed_over)
        *again = *every_address = true;
    if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE)
        *again = connection_widen_trust(c);
    const http_config *config = c->config;
    bool has_failed = !x.failure && (err_is(e, ERR_TRANSIENT) || result != CURLE_OK);
    (has_failed ? connection_discard : connection_return)(c);
    curl_slist_free_all(headers);

    e = err_first(x.failure, e ? e : explain(config, result, x.detail));
    log_exchange(&x, e, clock_elapsed() - started);
    if (!request->direct)
        statsd_count_reply(reply->status, reply->sent, x.received);
    return e;
}

err *http_send(http_client *client, const http_request *request, http_reply *reply)
{
    for (bool every_address = false;;) {
        bool again = false;
        err *e = exchange_once(client, request, reply, &every_address, &again);
        if (!again)
            return e;
        err_free(e);
    }
}

const char *http_header(const http_reply *reply, const char *name)
{
    size_t length = strlen(name);
    VEC_EACH (header, &reply->headers)
        if (strncasecmp(*header, name, length) == 0 && (*header)[length] == ':')
            return *header + length + 1;
    return NULL;
}

bool http_header_number(const http_reply *reply, const char *name, uint64_t *out)
{
    const char *text = http_header(reply, name);
    return err_succeeded(parse_number(text ? text : "", out));
}

bool http_date(const http_reply *reply, instant *out)
{
    const char *text = http_header(reply, "date");
    time_t seconds = text ? curl_getdate(text, NULL) : -1;
    bool valid = seconds > 0 && seconds < INT64_MAX / 2 / MICROS_PER_SECOND;
    if (valid)
        *out = seconds * MICROS_PER_SECOND;
    return valid;
}

bool http_status_may_pass(int status)
{
    return status == 408 || status == 409 || status == 429 || status == 499 ||
           (status >= 500 && status != 501);
}

void http_reply_free(http_reply *reply)
{
    strings_free(&reply->headers);
    buf_free(&reply->body);
    *reply = (http_reply){0};
}

bool http_is_word(const char *text)
{
    const unsigned char *at = (const unsigned char *)text;
    while (*at > ' ' && *at <= '~')
        at++;
    return *text && !*at;
}
