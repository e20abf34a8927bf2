/* Bytes and checksums as the stores' headers and documents spell them. */
#pragma once

#include "base/buf.h"
#include "base/units.h"

/* Of at most 33 bytes. */
label base64_label(const void *data, size_t length);
void base64_append(buf *out, const void *data, size_t length);
/* With the alphabet for URLs, and without padding. */
void base64_append_for_url(buf *out, const void *data, size_t length);
/* Appends the bytes. False unless `text` is padded base64 and nothing else. */
bool base64_decode(const char *text, buf *out);

/* The CRC-32C of the buffers, big-endian and in base64. */
label crc32c_label(const struct iovec *buffers, size_t count);
