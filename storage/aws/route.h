/*
 * Where the requests for one of AWS's services go. The first of these decides, as in AWS's own tools:
 *
 * 1. for S3, the setting s3-endpoint, which stands where they have --endpoint-url;
 * 2. the service's AWS_ENDPOINT_URL_* variable, and then AWS_ENDPOINT_URL;
 * 3. the service's endpoint_url in the profile's "services" section, and then the profile's own;
 * 4. Amazon's host for the region, in the FIPS or dual-stack variant if that is asked for.
 *
 * Those tools refuse a variant together with an endpoint. Here the endpoint wins, since a setting that was
 * made for them must not stop the archiving of WAL.
 */
#pragma once

#include "storage/aws/address.h"

typedef enum { ADDRESSING_AUTO, ADDRESSING_PATH, ADDRESSING_VIRTUAL } aws_addressing;

typedef struct {
    const char *service;
    url endpoint; /* has no host if the region decides */
    label region; /* that of the settings or the profile, or else us-east-1 */
    aws_variant variant;
    aws_addressing addressing; /* S3 only; the profile's */
} aws_route;

/* `service` is as for `aws_endpoint`, and is borrowed. `variable` is its AWS_ENDPOINT_URL_*, or NULL. */
MUST_USE err *aws_route_find(const s3_config *config, const char *service, const char *variable,
                             aws_route *out);
url aws_route_endpoint(const aws_route *route, const char *region);
void aws_route_free(aws_route *route);
#define AUTO_ROUTE __attribute__((cleanup(aws_route_free)))

/* Both steps, for a single request. */
MUST_USE err *aws_find_endpoint(const s3_config *config, const char *service, const char *variable,
                                const char *region, url *out);
