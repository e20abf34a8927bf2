/* Who we are to Google: whoever a credentials file names, or else this host's or pod's service account. */
#pragma once

#include "storage/cloud/oauth.h"

/* A `token_source`. For an emulator it gives no token, and only names the source. */
MUST_USE err *gcs_log_in(token_search *search, credentials *out);

/* The claims, signed by RS256 with the key in PEM form. `key_id` may be NULL. The string is the caller's. */
MUST_USE err *jwt_sign(const json_t *claims, const char *private_key, const char *key_id, char **out);
