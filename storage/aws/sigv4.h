/* AWS Signature Version 4. */
#pragma once

#include "base/clock.h"
#include "base/mem.h"
#include "storage/aws/credentials.h"
#include "storage/http/url.h"

#define SIGV4_UNSIGNED_PAYLOAD "UNSIGNED-PAYLOAD"

typedef struct {
    const char *method;
    const url *url;
    const char *query;        /* encoded and sorted by name; NULL if there is none */
    const char *payload_hash; /* from `sigv4_hash`, or SIGV4_UNSIGNED_PAYLOAD */
    const char *service, *region;
    instant when;
} sigv4_request;

/* SHA-256 in hex. The string is the caller's. */
char *sigv4_hash(const void *data, size_t length);

/*
 * Adds the host, the date and any session token to `headers`, signs them all, and adds the authorization.
 * Headers are "name:value", with the name in lower case and no padding or doubled spaces in the value.
 */
void sigv4_sign(const sigv4_request *request, const credentials *keys, strings *headers);
