#include "storage/aws/service.h"

#include <string.h>

#include "base/text.h"
#include "storage/aws/route.h"
#include "storage/aws/sigv4.h"
#include "storage/http/retry.h"

#define TOLERATED_SKEW (240 * MICROS_PER_SECOND)

struct aws_service {
    const store_config *config;
    const char *name;
    label region;
    url endpoint;
    http_client *http;
    credential_cache *credentials;
};

static err *post_at(http_client *http, const aws_request *request, instant now, http_reply *reply)
{
    AUTO_STRINGS strings headers = {0};
    strings_add(&headers, str_format("content-type:%s", request->content_type));
    if (request->operation)
        strings_add(&headers, str_format("x-amz-target:%s", request->operation));
    if (request->keys) {
        AUTO_FREE char *hash = sigv4_hash(request->body->data, request->body->length);
        sigv4_sign(
            &(sigv4_request){"POST", request->endpoint, NULL, hash, request->service, request->region, now},
            request->keys, &headers);
    }
    AUTO_FREE char *target = url_text(request->endpoint, NULL);
    return http_send(http,
                     &(http_request){.method = "POST",
                                     .url = target,
                                     .headers = &headers,
                                     .body = &(struct iovec){request->body->data, request->body->length},
                                     .body_count = 1,
                                     .stall_timeout = request->stall_timeout},
                     reply);
}

err *aws_post(http_client *http, const aws_request *request, http_reply *reply)
{
    instant ours = clock_now() + request->clock_offset, theirs = 0;
    TRY(post_at(http, request, ours, reply));
    if (!request->keys || reply->status / 100 != 4 || !http_date(reply, &theirs) ||
        llabs(theirs - ours) <= TOLERATED_SKEW)
        return NULL;
    http_reply_free(reply);
    return post_at(http, request, theirs, reply);
}

/* The name may have a namespace and "#" before it, and ":" and an address after it. */
label aws_exception_name(const http_reply *reply, const json_t *document)
{
    const char *type = http_header(reply, "x-amzn-errortype");
    if (!type)
        type = json_member_text(document, "__type");
    if (!type)
        return (label){""};
    const char *start = type + strcspn(type, "#:");
    start = *start == '#' ? start + 1 : type;
    return label_of("%.*s", (int)strspn(start, TEXT_ALPHANUMERIC "."), start);
}

bool aws_refusal_may_pass(int status, const char *code)
{
    static const char *const passing[] = {"Throttling",
                                          "ThrottlingException",
                                          "RequestLimitExceeded",
                                          "TooManyRequestsException",
                                          "SlowDownException",
                                          "RequestTimeout",
                                          "RequestTimeoutException",
                                          "ExpiredToken",
                                          "ExpiredTokenException",
                                          NULL};
    /* A 200 is taken for a refusal only if it is garbled. */
    return http_status_may_pass(status) || status == 200 || (code && text_among(code, passing));
}

err *aws_service_open(const store_config *config, const char *name, const char *endpoint, const char *region,
                      aws_service **out)
{
    AUTO_ROUTE aws_route route = {0};
    TRY(aws_route_find(&config->s3, name, endpoint, &route));
    const char *chosen = region ? region : route.region.text;
    if (!aws_is_region(chosen))
        return err_new(ERR_INVALID, "\"%s\" is not a region such as us-east-1", chosen);
    *out = NEW(aws_service);
    **out = (aws_service){config,
                          name,
                          label_of("%s", chosen),
                          aws_route_endpoint(&route, chosen),
                          aws_client_new(&config->s3, NO_NODES),
                          credential_cache_new(config)};
    return NULL;
}

void aws_service_close(aws_service *service)
{
    if (!service)
        return;
    credential_cache_free(service->credentials);
    http_client_free(service->http);
    url_free(&service->endpoint);
    free(service);
}

static err *explain(const http_reply *reply, const json_t *document, const credentials *used,
                    const char *code)
{
    const char *message = json_member_text(document, "message");
    if (!message)
        message = json_member_text(document, "Message");
    bool quotable =
        message && !strstr(message, used->secret) && !(used->token && strstr(message, used->token));
    bool may_pass = aws_refusal_may_pass(reply->status, code) &&
                    (used->renewable || !text_starts_with(code, "ExpiredToken"));
    return err_new(may_pass ? ERR_TRANSIENT : ERR_DENIED, "%s (HTTP %d)%s%.300s",
                   *code ? code : "an unreadable answer", reply->status, quotable ? ": " : "",
                   quotable ? message : "");
}

/* `keys` holds those of the attempt before, and `code` its refusal. */
static err *attempt(aws_service *service, aws_request request, credentials *keys, json_t **output,
                    label *code)
{
    AUTO_CREDENTIALS credentials earlier = *keys;
    bool have_expired = text_starts_with(code->text, "ExpiredToken");
    *keys = (credentials){0};
    *code = (label){""};
    TRY(credential_cache_get(service->credentials, request.region, clock_now(),
                             have_expired ? &earlier : NULL, keys));
    request.keys = keys;
    AUTO_HTTP_REPLY http_reply reply = {0};
    TRY(aws_post(service->http, &request, &reply));
    AUTO_JSON json_t *document = NULL;
    err_free(json_parse(&reply.body, &document));
    if (reply.status == 200 && json_is_object(document)) {
        *output = json_incref(document);
        return NULL;
    }
    *code = aws_exception_name(&reply, document);
    return explain(&reply, document, keys, code->text);
}

err *aws_service_call(aws_service *service, const char *operation, const json_t *input, json_t **output,
                      label *code)
{
    AUTO_BUF buf body = {0};
    json_print(input, 0, &body);
    aws_request request = {.endpoint = &service->endpoint,
                           .service = service->name,
                           .region = service->region.text,
                           .content_type = "application/x-amz-json-1.1",
                           .operation = operation,
                           .body = &body,
                           .stall_timeout = service->config->stall_timeout};
    AUTO_CREDENTIALS credentials keys = {0};
    retry attempts = retry_begin(service->config->retry_timeout);
    err *e = NULL;
    *code = (label){""};
    do
        e = attempt(service, request, &keys, output, code);
    while (retry_after(&attempts, &e, operation));
    return e;
}
