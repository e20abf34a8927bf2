/*
 * Authorises and sends a request, and decides what its reply means. Two refusals are mended here and the
 * request is sent again at once: a skewed clock, and a token that has ended.
 */
#include <string.h>

#include "base/text.h"
#include "storage/azure/container.h"
#include "storage/azure/shared_key.h"

/* Azure allows 15 minutes, and blames the signature for more. */
#define SUSPECT_SKEW (600 * MICROS_PER_SECOND)

url azure_address(const azure_container *container, const char *key)
{
    buf path = {0};
    buf_printf(&path, "%s/%s", container->endpoint.path, container->cloud.name);
    if (key) {
        AUTO_FREE char *whole = cloud_whole_key(&container->cloud, key);
        buf_putc(&path, '/');
        url_encode(&path, whole, true);
    }
    return (url){container->endpoint.tls, str_copy(container->endpoint.host), buf_take(&path)};
}

char *azure_whole_query(const azure_container *container, const char *query)
{
    return query && container->sas ? str_format("%s&%s", query, container->sas)
                                   : str_copy(query ? query : container->sas);
}

void azure_authorise(const azure_container *container, const credentials *who, const char *method,
                     const url *address, const char *query, uint64_t body_length, strings *headers)
{
    label date = format_instant_as(cloud_now(&container->cloud), "%a, %d %b %Y %T GMT");
    strings_add(headers, str_format("x-ms-date:%s", date.text));
    azure_request request = {
        container->settings->account, method, address->path, query, headers, body_length};
    if (container->shared_key.length > 0)
        strings_add(headers, shared_key_header(&request, &container->shared_key));
    else if (who->token)
        strings_add(headers, str_format("authorization:Bearer %s", who->token));
}

static err *send_authorised(cloud_call *call, const credentials *who)
{
    const azure_container *container = (azure_container *)call->cloud;
    AUTO_URL url address = azure_address(container, call->key);
    AUTO_FREE char *query = azure_whole_query(container, call->query);
    AUTO_STRINGS strings headers = {0};
    bool has_version = false;
    VEC_EACH (header, &call->headers) {
        has_version |= text_starts_with(*header, "x-ms-version:");
        strings_add(&headers, str_copy(*header));
    }
    const char *chosen = container->settings->api_version;
    if (!has_version)
        strings_add(&headers, str_format("x-ms-version:%s", chosen ? chosen : AZURE_API_VERSION));
    azure_authorise(container, who, call->method, &address, query,
                    buffers_length(call->body, call->body_count), &headers);
    return cloud_send(call, &address, query, &headers);
}

static err *not_azure(const char *what)
{
    return err_hint(err_new(ERR_INVALID, "the reply is no %s", what),
                    "check that the endpoint is the account's Blob service");
}

static err *read_reply(cloud_call *call, const credentials *used)
{
    bool accepted = call->reply.status / 100 == 2;
    /* A web console or a login page says 200 to anything. */
    if (accepted && !http_header(&call->reply, "x-ms-request-id"))
        return not_azure("answer of Azure Storage");
    if (accepted && !call->result)
        return NULL;
    if (call->reply.body.length > 0)
        err_free(xml_parse(&call->reply.body, &call->document));
    if (accepted && !call->document)
        return err_new(ERR_TRANSIENT, "the reply (HTTP %d) is cut off or garbled", call->reply.status);
    if (accepted)
        return text_equal(call->document->name, call->result) ? NULL : not_azure(call->result);
    call->code = http_header(&call->reply, "x-ms-error-code");
    if (!call->code)
        call->code = xml_text(call->document, "Code");
    call->refused = true;
    return azure_explain(call, used);
}

static bool blames_clock(const cloud_call *call)
{
    instant theirs = 0;
    return cloud_refused_with(call, 403, NULL) && http_date(&call->reply, &theirs) &&
           llabs(theirs - cloud_now(call->cloud)) > SUSPECT_SKEW;
}

static bool blames_token(const cloud_call *call)
{
    return cloud_refused_with(call, 401, NULL) || cloud_refused_with(call, 403, "AuthenticationFailed");
}

err *azure_attempt(cloud_call *call)
{
    for (;;) {
        cloud_forget_reply(call);
        AUTO_CREDENTIALS credentials who = {0};
        TRY(cloud_credentials(call, NULL, NULL, &who));
        instant offset = call->cloud->clock_offset;
        TRY(send_authorised(call, &who));
        err *e = read_reply(call, &who);
        /* Another thread may have corrected the clock while this request was on its way. */
        bool was_misdated = cloud_refused_with(call, 403, NULL) && !call->clock_corrected &&
                            llabs(offset - call->cloud->clock_offset) > SUSPECT_SKEW;
        if (!((was_misdated || blames_clock(call)) && cloud_adopt_clock(call)) &&
            !(blames_token(call) &&
              cloud_renew_credentials(call, NULL, &who, who.expires <= cloud_now(call->cloud), &e)))
            return e;
        err_free(e);
    }
}

err *azure_inspect(cloud_store *cloud, const char *key, cloud_object *out)
{
    *out = (cloud_object){0};
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new(cloud, "HEAD", key);
    err *e = cloud_run(&call);
    if (e)
        return err_ignore_if(cloud_refused_with(&call, 404, "BlobNotFound") ||
                                 cloud_refused_with(&call, 404, "ContainerNotFound"),
                             e);
    const char *writer = http_header(&call.reply, AZURE_WRITER_HEADER);
    out->exists = true;
    out->writer = label_of("%s", writer ? writer : "");
    if (!http_header_number(&call.reply, "content-length", &out->size))
        out->size = STORE_TO_END;
    return NULL;
}
