/* Access tokens from a login or metadata service, as Google and Azure hand them out. No error quotes a
 * secret. */
#pragma once

#include "base/json.h"
#include "storage/cloud/credentials.h"
#include "storage/http/http.h"
#include "storage/store_config.h"

/* What a search for a token works with. It lasts from one renewal to the next. */
typedef struct {
    const store_config *config;
    http_client *http;
    instant store_offset;   /* the store's clock less ours; a token's end is given on that clock */
    instant service_offset; /* the same for the service that answered last */
    /* Set by a source that depends on another program, such as the kubelet, which may not be ready. */
    bool is_provided;
    bool uses_default_file; /* for a source that has to remember where it looked */
    bool has_worked;
    double failing_since; /* by `clock_elapsed`; 0 after a success */
} token_search;

/* Fills the empty `out`, and rereads its files every time. */
typedef err *(*token_source)(token_search *search, credentials *out);

/*
 * Once `source` has worked, its failures are ERR_TRANSIENT, since a file or a role may be gone for a moment.
 * So are those of a provided source for its first few seconds.
 */
credential_cache *token_cache_new(const store_config *config, http_config http, token_source source);

typedef struct {
    const char *url;
    const strings *headers; /* may be NULL */
    const buf *body;        /* NULL makes it a GET */
    const char *body_type;  /* NULL is a form */
    const char *secret;     /* of those in the request, the one that a refusal might repeat; may be NULL */
    bool is_local;          /* a metadata service: no proxy, little patience, and plain HTTP is in order */
} token_request;

/* Succeeds only with status 200. A refusal is ERR_DENIED, or ERR_TRANSIENT if it may pass. */
MUST_USE err *token_ask(token_search *search, token_request request, buf *answer);
/* Asks, and takes the token from an answer of the usual form. `source` is for later messages. */
MUST_USE err *token_fetch(token_search *search, token_request request, const char *source, credentials *out);
/* From "access_token" or "accessToken", with its end. `now` is on the store's clock. */
MUST_USE err *token_parse(const buf *answer, instant now, instant service_now, credentials *out);
