/* The keys that sign requests, found by AWS's credential chain and kept fresh. */
#pragma once

#include "storage/cloud/credentials.h"
#include "storage/store_config.h"

credential_cache *credential_cache_new(const store_config *config);
/* Only from the container's or the instance's service, and perhaps a token without keys, as on Yandex Cloud.
 */
credential_cache *credential_cache_of_host(const store_config *config);
/* Whether they would come from an SSO login, which only a person can prolong. It makes no request. */
bool credentials_need_login(const aws_config *aws);
