#include "storage/aws/address.h"

#include <string.h>

#include "base/text.h"

http_client *aws_client_new(const char *ca_file)
{
    return http_client_new(
        (http_config){ca_file, "WALG_S3_CA_CERT_FILE",
                      "check the endpoint and the region; if only the name with the bucket in front is "
                      "unknown, set AWS_S3_FORCE_PATH_STYLE=true"});
}

err *aws_parse_endpoint(const char *text, url *out)
{
    err *e = url_parse_endpoint(text, out);
    return strpbrk(text, "@?#") ? err_hint(e, "give keys as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY") : e;
}

url aws_endpoint(const char *service, const char *region)
{
    const char *domain = text_starts_with(region, "cn-") ? "amazonaws.com.cn" : "amazonaws.com";
    return (url){true, str_format("%s.%s.%s", service, region, domain), str_copy("")};
}

url aws_object_url(const url *endpoint, const char *bucket, bool path_style, const char *key)
{
    buf path = {0};
    buf_puts(&path, endpoint->path);
    if (path_style)
        buf_printf(&path, "/%s", bucket);
    if (key || !path_style)
        buf_putc(&path, '/');
    if (key)
        url_encode(&path, key, true);
    char *host = path_style ? str_copy(endpoint->host) : str_format("%s.%s", bucket, endpoint->host);
    return (url){endpoint->tls, host, buf_take(&path)};
}

bool aws_is_region(const char *text)
{
    return text_consists_of(text, TEXT_ALPHANUMERIC "-_") && strlen(text) < sizeof(label);
}

bool aws_bucket_fits_host(const char *bucket)
{
    return text_consists_of(bucket, TEXT_LOWER TEXT_DIGITS "-") && strlen(bucket) <= 63;
}
