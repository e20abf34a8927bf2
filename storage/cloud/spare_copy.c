#include "storage/cloud/spare_copy.h"

#include "base/mem.h"
#include "storage/cloud/encoding.h"
#include "storage/codecs/codec.h"

#define LARGEST_RECORD (64 * KIB)
#define LEVEL 3

char *spare_copy_make(const struct iovec *buffers, size_t count, size_t limit)
{
    if (buffers_length(buffers, count) > LARGEST_RECORD)
        return NULL;
    AUTO_BUF buf whole = {0}, text = {0};
    for (size_t i = 0; i < count; i++)
        buf_append(&whole, buffers[i].iov_base, buffers[i].iov_len);
    AUTO_FREE void *packed = NULL;
    size_t length = 0;
    if (!err_succeeded(frame_pack(LONE_ZSTD_FRAME, LEVEL, buf_text(&whole), whole.length, &packed, &length)))
        return NULL;
    base64_append(&text, packed, length);
    return text.length <= limit ? buf_take(&text) : NULL;
}

bool spare_copy_open(const char *text, uint64_t size, buf *out)
{
    AUTO_BUF buf packed = {0};
    return text && size <= LARGEST_RECORD && base64_decode(text, &packed) &&
           err_succeeded(
               frame_unpack(LONE_ZSTD_FRAME, packed.data, packed.length, buf_extend(out, size), size));
}
