/* Where requests to AWS's services, and to the stores that imitate S3, are sent. */
#pragma once

#include "storage/http/http.h"
#include "storage/http/url.h"

/* A client whose hints name the settings for these services. `ca_file` is as in `http_config`. */
http_client *aws_client_new(const char *ca_file);

/* `url_parse_endpoint`, with a hint for whoever has put keys into the URL. */
MUST_USE err *aws_parse_endpoint(const char *text, url *out);
/* Amazon's own endpoint for a service. */
url aws_endpoint(const char *service, const char *region);
/* Whether a region's name is safe in a host name and a signature. */
bool aws_is_region(const char *text);

/* `key` is not yet encoded, and is NULL for the bucket itself. */
url aws_object_url(const url *endpoint, const char *bucket, bool path_style, const char *key);
/* Whether a bucket's name can be one label of a host name, which is all that AWS's certificates cover. */
bool aws_bucket_fits_host(const char *bucket);
