/* Azure's Shared Key: an HMAC-SHA256 of a request's method, chosen headers, path and query. */
#pragma once

#include "base/buf.h"
#include "base/mem.h"

typedef struct {
    const char *account, *method;
    const char *path;       /* encoded */
    const char *query;      /* encoded; may be NULL */
    const strings *headers; /* "name:value", with names in lower case */
    uint64_t body_length;
} azure_request;

/* The Authorization header, as "name:value". The string is the caller's. */
char *shared_key_header(const azure_request *request, const buf *key);
