/*
 * The request that makes an object appear: a PUT, or the end of a multipart upload.
 *
 * An attempt whose reply was lost may have succeeded, and then the next is refused as if another writer had
 * won. So each object carries a random token, by which its writer can recognise it.
 */
#pragma once

#include "storage/s3/call.h"

/* Sets the headers that describe a new object, and returns its token. */
MUST_USE err *create_describe_object(s3_call *call, label *token);

/*
 * Runs the call so that it leaves an existing object alone, and fails with ERR_CONFLICT only if that is
 * another's. `crc` is from `checksum_set`, or NULL for a request that has none. `overwrite` lifts the
 * condition.
 */
MUST_USE err *create_run(s3_call *call, const label *token, label *crc, bool overwrite);
