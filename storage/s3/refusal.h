/* What the store's error replies mean, and what to tell the operator about them. */
#pragma once

#include "storage/s3/call.h"

/* The code of an <Error> as AWS would give it, or NULL. It lives as long as `error`. */
const char *refusal_code(const xml *error);
/* The call's latest reply as an error, which is ERR_TRANSIENT if repeating may help. It quotes no secret. */
MUST_USE err *refusal_explain(const cloud_call *call, const credentials *used);
/* Whether other credentials might be accepted. */
bool refusal_blames_credentials(const cloud_call *call);
/* Whether the credentials were good once. */
bool refusal_is_expiry(const cloud_call *call);
/* Whether the object is in a storage class that must be thawed before it is read. */
bool refusal_is_cold(const cloud_call *call);
