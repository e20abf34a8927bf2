#include "storage/cloud/spare_copy.h"

#include "base/mem.h"
#include "storage/cloud/encoding.h"
#include "storage/cloud/read.h"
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

/* False if the object has no sound spare copy. A failure that may pass replaces the refusal in `*e`. */
static bool fetch_spare_copy(const cloud_call *refused, const char *header, buf *content, err **e)
{
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new(refused->cloud, "HEAD", refused->key);
    call.query = refused->query;
    err *failure = cloud_run(&call);
    uint64_t size = 0;
    if (failure) {
        bool may_pass = err_is(failure, ERR_TRANSIENT) || err_is(failure, ERR_CANCELLED);
        *e = may_pass ? err_first(failure, *e) : err_first(*e, failure);
        return false;
    }
    return http_header_number(&call.reply, "content-length", &size) &&
           spare_copy_open(http_header(&call.reply, header), size, content);
}

typedef struct {
    sink out;
    bool has_begun;
} watched_sink;

static err *pass_on(void *context, const void *data, size_t length)
{
    watched_sink *watched = context;
    watched->has_begun = true;
    return sink_write(watched->out, data, length);
}

err *spare_copy_read(cloud_call *call, const char *header, bool (*is_cold)(const cloud_call *refused),
                     uint64_t offset, uint64_t length, sink out, uint64_t *object_size)
{
    watched_sink watched = {out};
    err *e = cloud_read(call, offset, length, (sink){pass_on, &watched}, object_size);
    AUTO_BUF buf content = {0};
    if (!e || !is_cold(call) || watched.has_begun || !fetch_spare_copy(call, header, &content, &e))
        return e;
    err_free(e);
    *object_size = content.length;
    if (offset >= content.length || length == 0)
        return NULL;
    return sink_write(out, content.data + offset, MIN(length, content.length - offset));
}
