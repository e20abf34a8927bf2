#include "storage/s3/checksum.h"

#include <openssl/evp.h>

#include "base/text.h"
#include "storage/cloud/encoding.h"

err *checksum_set_md5(cloud_call *call)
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
    cloud_set_header(call, "content-md5", base64_label(md5, length).text);
    return NULL;
}

err *checksum_set(cloud_call *call, bool with_crc, label *crc)
{
    if (!with_crc)
        return checksum_drop_crc(call, crc);
    *crc = crc32c_label(call->body, call->body_count);
    cloud_set_header(call, CHECKSUM_CRC_HEADER, crc->text);
    return bucket_of(call)->crc == CRC_VERIFIED ? NULL : checksum_set_md5(call);
}

err *checksum_drop_crc(cloud_call *call, label *crc)
{
    *crc = (label){""};
    cloud_set_header(call, CHECKSUM_CRC_HEADER, NULL);
    return checksum_set_md5(call);
}

err *checksum_learn(const cloud_call *call, const label *crc)
{
    if (!*crc->text)
        return NULL;
    const char *echo = http_header(&call->reply, CHECKSUM_CRC_HEADER);
    bool verified = text_equal(echo, crc->text);
    bucket_of(call)->crc = verified ? CRC_VERIFIED : CRC_UNSUPPORTED;
    if (verified || !echo || !*echo)
        return NULL;
    return err_new(ERR_CORRUPT, "the store accepted bytes with CRC-32C %.16s, but %s was sent", echo,
                   crc->text);
}
