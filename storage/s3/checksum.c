#include "storage/s3/checksum.h"

#include <arpa/inet.h>
#include <openssl/evp.h>

#include "base/crc32c.h"
#include "base/text.h"

label checksum_base64(const void *data, size_t length)
{
    label out = {""};
    EVP_EncodeBlock((unsigned char *)out.text, data, (int)length);
    return out;
}

err *checksum_set_md5(s3_call *call)
{
    unsigned char md5[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool ok = context && EVP_DigestInit_ex(context, EVP_md5(), NULL);
    for (size_t i = 0; ok && i < call->body_count; i++)
        ok = EVP_DigestUpdate(context, call->body[i].iov_base, call->body[i].iov_len);
    ok = ok && EVP_DigestFinal_ex(context, md5, &length);
    EVP_MD_CTX_free(context);
    if (!ok)
        return err_hint(
            err_new(ERR_SYSTEM, "OpenSSL cannot compute MD5, with which the store checks uploads"),
            "check whether OpenSSL's configuration forbids MD5");
    call_set_header(call, "content-md5", checksum_base64(md5, length).text);
    return NULL;
}

err *checksum_set(s3_call *call, bool with_crc, label *crc)
{
    if (!with_crc)
        return checksum_drop_crc(call, crc);
    uint32_t value = 0;
    for (size_t i = 0; i < call->body_count; i++)
        value = crc32c(value, call->body[i].iov_base, call->body[i].iov_len);
    value = htonl(value);
    *crc = checksum_base64(&value, sizeof value);
    call_set_header(call, CHECKSUM_CRC_HEADER, crc->text);
    return call->bucket->crc == CRC_VERIFIED ? NULL : checksum_set_md5(call);
}

err *checksum_drop_crc(s3_call *call, label *crc)
{
    *crc = (label){""};
    call_set_header(call, CHECKSUM_CRC_HEADER, NULL);
    return checksum_set_md5(call);
}

err *checksum_learn(const s3_call *call, const label *crc)
{
    if (!*crc->text)
        return NULL;
    const char *echo = http_header(&call->reply, CHECKSUM_CRC_HEADER);
    bool verified = text_equal(echo, crc->text);
    call->bucket->crc = verified ? CRC_VERIFIED : CRC_UNSUPPORTED;
    if (verified || !echo || !*echo)
        return NULL;
    return err_new(ERR_CORRUPT, "the store accepted bytes with CRC-32C %.16s, but %s was sent", echo,
                   crc->text);
}
