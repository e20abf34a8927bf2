/* Where requests to AWS's services, and to the stores that imitate S3, are sent. */
#pragma once

#include "storage/config/s3.h"
#include "storage/http/http.h"
#include "storage/http/url.h"

/* A client that trusts the configured authorities, or else the profile's ca_bundle, or else the system's. */
http_client *aws_client_new(const s3_config *config, node_chooser nodes);

/* `url_parse_endpoint`, with a hint for whoever has put keys into the URL. */
MUST_USE err *aws_parse_endpoint(const char *text, url *out);

/* Which of the hosts that a service has in each region. */
typedef struct {
    bool fips, dual_stack;
    bool accelerated; /* S3 only */
} aws_variant;

/* Amazon's own endpoint for a service, which is named as in a "services" section: "s3", "sso_oidc". */
url aws_endpoint(const char *service, const char *region, aws_variant variant);
/* Whether a region's name is safe in a host name and a signature. */
bool aws_is_region(const char *text);

/* `key` is not yet encoded, and is NULL for the bucket itself. */
url aws_object_url(const url *endpoint, const char *bucket, bool path_style, const char *key);
/* Whether a bucket's name can be one label of a host name, which is all that AWS's certificates cover. */
bool aws_bucket_fits_host(const char *bucket);
