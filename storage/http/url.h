/* Endpoints as people type them, and percent-encoding. */
#pragma once

#include "base/buf.h"

/* Encodes all but RFC 3986's unreserved characters, and "/" too unless `keep_slashes`. */
void url_encode(buf *out, const char *text, bool keep_slashes);
/* Decodes in place, "+" as a space. False if an escape is malformed or stands for NUL. */
bool url_decode(char *text);
/* Appends name=value to a query or form. A query that gets signed must be built in order of names. */
void url_add_parameter(buf *query, const char *name, const char *value);

typedef struct {
    bool tls;
    char *host; /* in lower case, with the port unless it is the scheme's own */
    char *path; /* encoded; empty, or with a slash at the start */
} url;

/* Takes [http[s]://]host[:port][/path], as https if no scheme is named. Drops trailing slashes. */
MUST_USE err *url_parse_endpoint(const char *text, url *out);
/* `query` is encoded already, and may be NULL. The string is the caller's. */
char *url_text(const url *u, const char *query);
/* Whether what is sent there stays private: by TLS, or because it never leaves this host. */
bool url_is_private(const url *u);
void url_free(url *u);
#define AUTO_URL __attribute__((cleanup(url_free)))
