/*
 * The headers with which a store checks what it receives. Every store checks MD5. CRC-32C costs a tenth as
 * much, but some stores ignore it and some reject it, so it goes alone only to one that has echoed it.
 */
#pragma once

#include "storage/s3/call.h"

#define CHECKSUM_CRC_HEADER "x-amz-checksum-crc32c"

/* Sets Content-MD5 for the call's body. */
MUST_USE err *checksum_set_md5(cloud_call *call);
/* Sets the body's CRC if `with_crc`, and its MD5 unless that makes it needless. `crc` is "" if not sent. */
MUST_USE err *checksum_set(cloud_call *call, bool with_crc, label *crc);
/* Replaces the CRC by MD5, and empties `crc`. */
MUST_USE err *checksum_drop_crc(cloud_call *call, label *crc);
/* Learns from the successful reply to a request that carried `crc`. ERR_CORRUPT if the store has another. */
MUST_USE err *checksum_learn(const cloud_call *call, const label *crc);
