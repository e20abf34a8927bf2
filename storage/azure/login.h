/* Who we are to Azure: a shared key, a SAS, an application with a secret or a federated token, or this host.
 */
#pragma once

#include "storage/cloud/oauth.h"

/* One of Azure's clouds. */
typedef struct {
    const char *name, *storage_suffix, *authority;
} azure_environment;

/* NULL if there is none of that name. A NULL name is the public cloud. */
const azure_environment *azure_environment_named(const char *name);

/* Checks that the settings name one whole way to log in. It reads and asks nothing. */
MUST_USE err *azure_check_login(const azure_config *settings);
/* A `token_source`. For a shared key or a SAS it gives no token, and only names the source. */
MUST_USE err *azure_log_in(token_search *search, credentials *out);
