#include "storage/aws/address.h"

#include <string.h>

#include "base/text.h"
#include "storage/aws/profile.h"

typedef struct {
    const char *region_start, *domain, *dual_stack_domain;
} partition;

static const partition partitions[] = {
    {"cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn"},
    {"eusc-", "amazonaws.eu", "api.amazonwebservices.eu"},
    {"us-iso-", "c2s.ic.gov", "api.aws.ic.gov"},
    {"us-isob-", "sc2s.sgov.gov", "api.aws.scloud"},
    {"eu-isoe-", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"},
    {"us-isof-", "csp.hci.ic.gov", "api.aws.hci.ic.gov"},
    {"", "amazonaws.com", "api.aws"},
};

http_client *aws_client_new(const s3_config *config, node_chooser nodes)
{
    AUTO_FREE char *bundle = config->ca_file ? NULL : profile_setting(&config->aws, "ca_bundle");
    return http_client_new((http_config){
        bundle ? bundle : config->ca_file, bundle ? "the AWS profile's ca_bundle" : "WALG_S3_CA_CERT_FILE",
        "check the endpoint and the region; if only the name with the bucket in front is "
        "unknown, set AWS_S3_FORCE_PATH_STYLE=true",
        nodes});
}

err *aws_parse_endpoint(const char *text, url *out)
{
    err *e = url_parse_endpoint(text, out);
    return strpbrk(text, "@?#") ? err_hint(e, "give keys as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY") : e;
}

static char *s3_host(const partition *in, const char *region, aws_variant variant)
{
    const char *stack = variant.dual_stack ? ".dualstack" : "";
    if (variant.accelerated)
        return str_format("s3-accelerate%s.%s", stack, in->domain);
    return str_format("s3%s%s.%s.%s", variant.fips ? "-fips" : "", stack, region, in->domain);
}

static char *service_host(const partition *in, const char *service, const char *region, aws_variant variant)
{
    const char *name = text_equal(service, "sso")        ? "portal.sso"
                       : text_equal(service, "sso_oidc") ? "oidc"
                                                         : service;
    /* In GovCloud, the plain hosts of the services that hand out credentials are their FIPS hosts. */
    bool is_fips_anyway = text_starts_with(region, "us-gov-") && !variant.dual_stack &&
                          (text_equal(service, "sts") || text_starts_with(service, "sso"));
    return str_format("%s%s.%s.%s", name, variant.fips && !is_fips_anyway ? "-fips" : "", region,
                      variant.dual_stack ? in->dual_stack_domain : in->domain);
}

url aws_endpoint(const char *service, const char *region, aws_variant variant)
{
    const partition *in = partitions;
    while (!text_starts_with(region, in->region_start))
        in++;
    char *host =
        text_equal(service, "s3") ? s3_host(in, region, variant) : service_host(in, service, region, variant);
    return (url){true, host, str_copy("")};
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
