#include "storage/s3/checksum.h"

#include "base/text.h"
#include "storage/cloud/encoding.h"
#include "storage/cloud/md5.h"

err *checksum_set_md5(cloud_call *call)
{
    cloud_set_header(call, "content-md5", md5_label(call->body, call->body_count).text);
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
