/* Single HTTP exchanges over warm connections. Nothing here retries or follows a redirect. */
#pragma once

#include <sys/uio.h>

#include "base/buf.h"
#include "base/clock.h"
#include "base/mem.h"

/* Any number of threads may share a client. */
typedef struct http_client http_client;

/* Names the "host:port" to which a new connection goes, whatever its URL says, or leaves `*node` NULL. */
typedef struct {
    err *(*choose)(void *context, char **node); /* may be NULL */
    void *context;
} node_chooser;
#define NO_NODES ((node_chooser){0})

/* `ca_file` is copied. The other strings are borrowed, and go into hints, since each store has its settings.
 */
typedef struct {
    const char *ca_file;    /* NULL trusts the system's authorities */
    const char *ca_setting; /* the name of the setting for `ca_file` */
    const char *unknown_host_hint;
    node_chooser nodes;
} http_config;

/* Touches neither libcurl nor OpenSSL. */
http_client *http_client_new(http_config config);
void http_client_free(http_client *client);

typedef struct {
    int status;      /* 0 if none came */
    strings headers; /* "name:value" */
    buf body;        /* unless it was streamed */
    uint64_t sent;   /* how much of the request's body was handed to the network */
    double sent_at;  /* when the last of that left, by `clock_elapsed` */
} http_reply;

typedef struct {
    const char *method;
    const char *url;
    const strings *headers; /* "name:value"; may be NULL */
    const struct iovec *body;
    size_t body_count;
    sink stream; /* if set, gets the body of a 2xx reply, whose status and headers are known by then */
    double stall_timeout; /* seconds in which no byte moves; time spent in `stream` does not count */
    bool direct;          /* through no proxy */
    bool reconnect;       /* not on a connection that has been used */
    bool ask_first;       /* wait a round trip for a refusal before sending the body */
} http_request;

/*
 * Succeeds if a whole reply came, whatever its status. Network trouble is ERR_TRANSIENT, and an error from
 * `stream` is returned as it is. Fills the empty `reply` as far as it got, on failure too.
 */
MUST_USE err *http_send(http_client *client, const http_request *request, http_reply *reply);

/* The first header of that name, in any case, or NULL. */
const char *http_header(const http_reply *reply, const char *name);
/* False if the reply has no such header, or it is not a number. */
bool http_header_number(const http_reply *reply, const char *name, uint64_t *out);
/* The server's clock. False if the reply does not give it. */
bool http_date(const http_reply *reply, instant *out);
/* Whether this status means that the same request may succeed later. */
bool http_status_may_pass(int status);
void http_reply_free(http_reply *reply);
#define AUTO_HTTP_REPLY __attribute__((cleanup(http_reply_free)))

/* Whether `text` is printable ASCII with no spaces, and so cannot break out of a header. */
bool http_is_word(const char *text);
