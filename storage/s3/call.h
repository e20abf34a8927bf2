/* One S3 request, through as many signed attempts as it takes. This is the only layer that retries. */
#pragma once

#include "storage/http/retry.h"
#include "storage/http/xml.h"
#include "storage/s3/bucket.h"

typedef struct {
    /* The request. Strings are borrowed, and may change between attempts. */
    s3_bucket *bucket;
    const char *method;
    const char *key;   /* without the bucket's prefix; NULL for the bucket itself */
    const char *query; /* encoded and sorted by name; may be NULL */
    strings headers;   /* owned; "name:value" with names in lower case */
    const struct iovec *body;
    size_t body_count;
    struct iovec xml_body; /* what `body` points to after `call_set_xml_body` */
    const char *result;    /* if set, the root element that a successful reply must have */
    sink stream;           /* if set, gets the body of a successful reply */

    /* The latest reply. */
    http_reply reply;
    xml *document;    /* the result or the error; NULL if the body was neither */
    const char *code; /* the error's; NULL if there is none */
    bool refused;     /* the error is the store's answer, and no failure to get one */

    /* Carried from one attempt to the next. */
    retry retry;
    uint64_t most_sent;
    unsigned renewals;
    bool region_corrected, clock_corrected, reconnect, ask_first;
} s3_call;

s3_call call_new(s3_bucket *bucket, const char *method, const char *key);
void call_free(s3_call *call);
#define AUTO_CALL __attribute__((cleanup(call_free)))

/* Replaces any header of that lower-case name. A NULL value only removes it. */
void call_set_header(s3_call *call, const char *name, const char *value);

/* `document` is borrowed. */
void call_set_xml_body(s3_call *call, const buf *document);

/*
 * Repeats the request until it succeeds or its error is final. No refusal is ERR_NOT_FOUND or
 * ERR_CONFLICT: only the caller knows whether one means that.
 */
MUST_USE err *call_run(s3_call *call);

/* The two halves of `call_run`, for callers that act between attempts. An attempt may fix the region, the
 * clock or the credentials and ask again at once. */
MUST_USE err *call_attempt(s3_call *call);
bool call_retry_after(s3_call *call, err **outcome);
void call_note_progress(s3_call *call);

/* Whether the store answered with this status and, unless NULL, this code. */
bool call_refused_with(const s3_call *call, int status, const char *code);
/* Whether the refusal is of the sort that stores give to a header or an operation that they lack. */
bool call_may_be_unsupported(const s3_call *call);
