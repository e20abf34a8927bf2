#include "storage/cloud/encoding.h"

#include <arpa/inet.h>
#include <openssl/evp.h>
#include <string.h>

#include "base/crc32c.h"
#include "base/text.h"

label base64_label(const void *data, size_t length)
{
    label out = {""};
    EVP_EncodeBlock((unsigned char *)out.text, data, (int)length);
    return out;
}

void base64_append(buf *out, const void *data, size_t length)
{
    EVP_EncodeBlock(buf_extend(out, 4 * divide_up(length, 3)), data, (int)length);
}

void base64_append_for_url(buf *out, const void *data, size_t length)
{
    size_t start = out->length;
    base64_append(out, data, length);
    buf_truncate(out, start + strcspn(out->data + start, "="));
    for (char *at = out->data + start; (at = strpbrk(at, "+/"));)
        *at = *at == '+' ? '-' : '_';
}

bool base64_decode(const char *text, buf *out)
{
    size_t digits = strspn(text, TEXT_ALPHANUMERIC "+/"), padding = strspn(text + digits, "=");
    size_t length = digits + padding;
    if (text[length] || length == 0 || length % 4 != 0 || padding > 2)
        return false;
    EVP_DecodeBlock(buf_extend(out, length / 4 * 3), (const unsigned char *)text, (int)length);
    buf_truncate(out, out->length - padding);
    return true;
}

label crc32c_label(const struct iovec *buffers, size_t count)
{
    uint32_t value = 0;
    for (size_t i = 0; i < count; i++)
        value = crc32c(value, buffers[i].iov_base, buffers[i].iov_len);
    value = htonl(value);
    return base64_label(&value, sizeof value);
}
