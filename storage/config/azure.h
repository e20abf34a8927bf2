/* How to reach Azure Blob Storage. Strings are borrowed, and NULL when not set. */
#pragma once

#include "base/common.h"

typedef struct {
    const char *account;
    const char *environment; /* which of Azure's clouds */
    const char *endpoint_suffix;
    const char *endpoint; /* outranks the three above; https unless it names a scheme */
    const char *api_version;
    const char *ca_file;

    /* The ways to log in, of which the first that is set counts. With none, the host's identity does. */
    const char *access_key, *sas_token, *client_secret, *client_certificate_path, *federated_token_file;
    const char *tenant_id, *client_id, *authority_host;
    const char *identity_endpoint, *identity_header; /* of App Service and Container Apps */
    const char *metadata_endpoint;
} azure_config;
