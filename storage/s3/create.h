/* The request that makes an object appear: a PUT, or the end of a multipart upload. */
#pragma once

#include "storage/s3/call.h"

/* Sets the headers that describe a new object, and returns its token. */
MUST_USE err *create_describe_object(cloud_call *call, label *token);

/*
 * Runs the call so that it leaves an existing object alone, and fails with ERR_CONFLICT only if that is
 * another's. `crc` is from `checksum_set`, or NULL for a request that has none. If such a request meets
 * ERR_CHANGED, the upload must be begun again. `overwrite` lifts the condition.
 */
MUST_USE err *create_run(cloud_call *call, const label *token, label *crc, bool overwrite);
