/* How to reach S3 and the rest of AWS. Strings are borrowed, and NULL when not set. */
#pragma once

#include "base/common.h"

/*
 * What all of AWS's services share, each named after its AWS_* variable. A switch that is text yields to the
 * profile while it is NULL.
 */
typedef struct {
    const char *access_key_id;
    const char *secret_access_key;
    const char *session_token;
    const char *profile;
    const char *shared_credentials_file; /* default ~/.aws/credentials */
    const char *config_file;             /* default ~/.aws/config */
    const char *role_arn;
    const char *role_session_name;
    const char *web_identity_token_file;
    const char *container_credentials_relative_uri;
    const char *container_credentials_full_uri;
    const char *container_authorization_token;
    const char *container_authorization_token_file;
    const char *ec2_metadata_service_endpoint;
    const char *ec2_metadata_service_endpoint_mode;
    const char *ec2_metadata_v1_disabled;
    bool ec2_metadata_disabled;
    const char *endpoint_url; /* of every service */
    const char *s3_endpoint, *sts_endpoint, *sso_endpoint, *sso_oidc_endpoint;
    const char *ignore_configured_endpoint_urls;
    const char *use_fips_endpoint, *use_dualstack_endpoint;
} aws_config;

typedef struct {
    const char *endpoint;   /* outranks AWS's configuration; https unless it names a scheme */
    const char *region;     /* NULL takes the profile's, or asks the bucket */
    const char *path_style; /* a switch; NULL leaves it to the profile, the endpoint and the bucket */
    const char *ca_file;
    const char *sse; /* AES256, aws:kms, aws:kms:dsse, or off */
    const char *sse_kms_key;
    const char *sse_customer_key; /* with AES256; 32 bytes, or those in base64 */
    const char *retention_period; /* of Object Lock; a duration, or -1 for none */
    const char *retention_mode;   /* governance, which NULL is too, or compliance */
    const char *storage_class;
    const char *extra_headers; /* a mapping in YAML or JSON */
    const char *node_source;   /* a URL that answers with the host to connect to instead of the endpoint's */
    const char *node_port, *node_protocol;
    bool sends_yandex_token;
    bool lists_by_marker; /* with the first version of ListObjects */
    aws_config aws;
} s3_config;
