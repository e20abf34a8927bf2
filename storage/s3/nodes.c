#include "storage/s3/nodes.h"

#include <stdatomic.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "storage/aws/address.h"

#define ANSWER_SECONDS 5

struct node_source {
    const char *url;
    unsigned port;
    bool endpoint_will_do; /* it has the nodes' protocol */
    http_client *http;
    atomic_bool has_warned;
};

err *node_source_open(const store_config *config, url *endpoint, node_source **out)
{
    const s3_config *s3 = &config->s3;
    const char *source = s3->node_source;
    if (!source)
        return NULL;
    if (!http_is_word(source) ||
        !(text_starts_with(source, "http://") || text_starts_with(source, "https://")))
        return err_new(ERR_INVALID, "S3_ENDPOINT_SOURCE is not an http or https URL");
    if (!endpoint->host)
        return err_hint(err_new(ERR_INVALID, "S3_ENDPOINT_SOURCE is set, but no endpoint is"),
                        "give the name that the nodes answer to as AWS_ENDPOINT");
    bool tls = s3->node_protocol ? text_equal(s3->node_protocol, "https") : endpoint->tls;
    uint64_t port = tls ? 443 : 80;
    if (s3->node_port &&
        (!err_succeeded(parse_number(s3->node_port, &port)) || port == 0 || port > UINT16_MAX))
        return err_new(ERR_INVALID, "S3_ENDPOINT_PORT is not a port");
    *out = NEW(node_source);
    **out = (node_source){source, (unsigned)port, tls == endpoint->tls, aws_client_new(s3, NO_NODES)};
    endpoint->tls = tls;
    return NULL;
}

static err *ask(const node_source *source, char **node)
{
    AUTO_HTTP_REPLY http_reply reply = {0};
    TRY(http_send(source->http,
                  &(http_request){.method = "GET", .url = source->url, .stall_timeout = ANSWER_SECONDS},
                  &reply));
    const char *host = reply.body.data ? text_trim(reply.body.data) : "";
    bool is_name = text_consists_of(host, TEXT_ALPHANUMERIC "-._");
    bool is_ipv6 =
        text_consists_of(host, TEXT_DIGITS "abcdefABCDEF:.") && strchr(host, ':') != strrchr(host, ':');
    if (reply.status != 200 || !(is_name || is_ipv6))
        return err_new(ERR_TRANSIENT, "its answer (HTTP %d) names no host", reply.status);
    *node = is_name ? str_format("%s:%u", host, source->port) : str_format("[%s]:%u", host, source->port);
    return NULL;
}

static err *choose(void *context, char **node)
{
    node_source *source = context;
    err *e = err_wrap(ask(source, node), "ask S3_ENDPOINT_SOURCE for a node");
    if (!e || !source->endpoint_will_do || err_is(e, ERR_CANCELLED))
        return e;
    log_and_free(atomic_exchange(&source->has_warned, true) ? LOG_DEBUG : LOG_WARNING,
                 err_wrap(e, "using the endpoint itself"));
    return NULL;
}

node_chooser node_source_chooser(node_source *source)
{
    return source ? (node_chooser){choose, source} : NO_NODES;
}

void node_source_free(node_source *source)
{
    if (source)
        http_client_free(source->http);
    free(source);
}
