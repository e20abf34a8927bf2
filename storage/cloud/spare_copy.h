/*
 * A small record's content, repeated in its object's metadata.
 *
 * A lifecycle rule may move any object to a cold storage class, whose objects cannot be read until they have
 * been thawed. The oldest objects go first, and among them are records that every command needs. Their
 * metadata stays readable, so a store that is refused the object reads this copy instead.
 */
#pragma once

#include "storage/cloud/call.h"

/* Compressed and in base64; NULL if that takes more than `limit` characters. The string is the caller's. */
char *spare_copy_make(const struct iovec *buffers, size_t count, size_t limit);
/* Fills the empty `out`. False unless `text`, which may be NULL, is a sound copy of `size` bytes. */
bool spare_copy_open(const char *text, uint64_t size, buf *out);
/* Like `cloud_read`, but takes the copy in `header`, if there is one, of an object that is refused as cold.
 */
MUST_USE err *spare_copy_read(cloud_call *call, const char *header,
                              bool (*is_cold)(const cloud_call *refused), uint64_t offset, uint64_t length,
                              sink out, uint64_t *object_size);
