/* One request to a store, through as many attempts as it takes. This is the only layer that retries. */
#pragma once

#include "base/json.h"
#include "storage/cloud/cloud_store.h"
#include "storage/http/retry.h"
#include "storage/http/url.h"
#include "storage/http/xml.h"

struct cloud_call {
    /* The request. Strings are borrowed, and may change between attempts. */
    cloud_store *cloud;
    const char *method;
    const char *key;   /* without the store's prefix; NULL for the bucket itself */
    const char *path;  /* encoded; for a service whose addresses do not follow from the key */
    const char *query; /* encoded and sorted by name; may be NULL */
    strings headers;   /* owned; "name:value" with names in lower case */
    const struct iovec *body;
    size_t body_count;
    struct iovec document_body; /* what `body` points to after `cloud_set_body` */
    const char *result;         /* if set, the root element or the kind that a successful reply must have */
    sink stream;                /* if set, gets the body of a successful reply */

    /* The latest reply. */
    http_reply reply;
    xml *document;    /* the result or the error; NULL if the body was neither */
    json_t *json;     /* the same, from a service that answers in JSON */
    const char *code; /* the error's; NULL if there is none */
    bool refused;     /* the error is the store's answer, and no failure to get one */

    /* Carried from one attempt to the next. */
    retry retry;
    uint64_t most_sent;
    unsigned renewals;
    bool region_corrected, clock_corrected, reconnect, ask_first;
};

cloud_call cloud_call_new(cloud_store *cloud, const char *method, const char *key);
void cloud_call_free(cloud_call *call);
#define AUTO_CLOUD_CALL __attribute__((cleanup(cloud_call_free)))

/* Replaces any header of that lower-case name. A NULL value only removes it. */
void cloud_set_header(cloud_call *call, const char *name, const char *value);
/* `document` is borrowed. */
void cloud_set_body(cloud_call *call, const char *content_type, const buf *document);

/* Repeats the dialect's attempt until it succeeds or its error is final. */
MUST_USE err *cloud_run(cloud_call *call);

/* The two halves of `cloud_run`, for callers that act between attempts. */
MUST_USE err *cloud_attempt(cloud_call *call);
bool cloud_retry_after(cloud_call *call, err **outcome);
void cloud_note_progress(cloud_call *call);

/* Whether the store answered with this status and, unless NULL, this code. */
bool cloud_refused_with(const cloud_call *call, int status, const char *code);

/* The rest are the steps of a dialect's attempt. */

void cloud_forget_reply(cloud_call *call);
/* `region` and `rejected` are as for `credential_cache_get`. */
MUST_USE err *cloud_credentials(const cloud_call *call, const char *region, const credentials *rejected,
                                credentials *out);
/*
 * One exchange, with `headers` in place of the call's; it may add to them. Succeeds if a whole reply came to
 * the whole request, or a refusal.
 */
MUST_USE err *cloud_send(cloud_call *call, const url *address, const char *query, strings *headers);
/* Signs with the time of the latest reply from now on. True if the request should be sent again at once. */
bool cloud_adopt_clock(cloud_call *call);
/*
 * For a refusal that blames the credentials. True if there are others to try at once. Otherwise `*outcome`
 * says whether to wait for some, as it does if `have_expired`.
 */
bool cloud_renew_credentials(cloud_call *call, const char *region, const credentials *used, bool have_expired,
                             err **outcome);
/* The refusal's status, code and `message`, which may be NULL, as ERR_SYSTEM. It quotes no secret. */
MUST_USE err *cloud_describe_refusal(const cloud_call *call, const char *message, const credentials *used);
