/* How to reach S3 and the rest of AWS. Strings are borrowed, and NULL when not set. */
#pragma once

#include "base/common.h"

/* The inputs of the AWS credential chain, each named after its AWS_* variable. */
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
    const char *sts_endpoint;
    const char *container_credentials_relative_uri;
    const char *container_credentials_full_uri;
    const char *container_authorization_token;
    const char *container_authorization_token_file;
    const char *ec2_metadata_service_endpoint;
    bool ec2_metadata_disabled;
} aws_config;

typedef struct {
    const char *endpoint;   /* NULL is AWS; https unless it names a scheme */
    const char *region;     /* NULL takes the profile's, or asks the bucket */
    const char *path_style; /* a switch; NULL is path style for custom endpoints and dotted buckets only */
    const char *ca_file;
    const char *sse; /* AES256, aws:kms, aws:kms:dsse, or off */
    const char *sse_kms_key;
    const char *sse_customer_key; /* with AES256; 32 bytes, or those in base64 */
    const char *retention_period; /* of Object Lock; a duration, or -1 for none */
    const char *retention_mode;   /* governance, which NULL is too, or compliance */
    const char *storage_class;
    aws_config aws;
} s3_config;
