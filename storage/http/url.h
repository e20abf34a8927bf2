/* Where requests go: endpoints as people type them, bucket addressing, and percent-encoding. */
#pragma once

#include "base/buf.h"

/* Encodes all but the characters that SigV4 leaves alone, and "/" too unless `keep_slashes`. */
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
/* The endpoint of an AWS service. */
url url_of_aws(const char *service, const char *region);
/* `key` is not yet encoded, and is NULL for the bucket itself. */
url url_of_object(const url *endpoint, const char *bucket, bool path_style, const char *key);
/* `query` is encoded already, and may be NULL. The string is the caller's. */
char *url_text(const url *u, const char *query);
void url_free(url *u);
#define AUTO_URL __attribute__((cleanup(url_free)))

/* Whether a region's name is safe in a host name and a signature. */
bool url_is_region(const char *text);
/* Whether a bucket's name can be one label of a host name, which is all that AWS's certificates cover. */
bool url_is_host_label(const char *bucket);
