/* Where a store is and how to reach it. Strings are borrowed, and NULL when not set. */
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

typedef struct {
    const char *location; /* s3://bucket/path, or an absolute directory */
    double stall_timeout; /* seconds without progress after which a request is abandoned and repeated */
    double retry_timeout; /* seconds for which a request that makes no progress is repeated */
    s3_config s3;
    uint64_t rate_limit; /* bytes a second, read and written together; 0 is none */
} store_config;
