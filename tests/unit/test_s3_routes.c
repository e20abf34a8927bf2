/* Where AWS's configuration sends requests. Nothing is sent. The expected hosts are those of botocore 1.45.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>
#include <sys/mman.h>

#include "base/file.h"
#include "storage/aws/route.h"
#include "storage/aws/sources.h"
#include "storage/cloud/md5.h"
#include "storage/cloud/spare_copy.h"
#include "storage/s3/extra_headers.h"

static void every_partition_and_variant_has_its_host(void **state)
{
    (void)state;
    static const struct {
        const char *service, *region;
        aws_variant variant;
        const char *host;
    } cases[] = {
        {"s3", "eu-west-1", {0}, "s3.eu-west-1.amazonaws.com"},
        {"s3", "cn-north-1", {.dual_stack = true}, "s3.dualstack.cn-north-1.amazonaws.com.cn"},
        {"s3", "eusc-de-east-1", {0}, "s3.eusc-de-east-1.amazonaws.eu"},
        {"s3", "us-iso-east-1", {.fips = true}, "s3-fips.us-iso-east-1.c2s.ic.gov"},
        {"s3", "us-isob-east-1", {0}, "s3.us-isob-east-1.sc2s.sgov.gov"},
        {"s3", "eu-isoe-west-1", {0}, "s3.eu-isoe-west-1.cloud.adc-e.uk"},
        {"s3", "us-isof-south-1", {0}, "s3.us-isof-south-1.csp.hci.ic.gov"},
        {"s3", "us-gov-west-1", {true, true}, "s3-fips.dualstack.us-gov-west-1.amazonaws.com"},
        {"s3", "eu-west-1", {false, true, true}, "s3-accelerate.dualstack.amazonaws.com"},
        {"sts", "us-east-1", {true, true}, "sts-fips.us-east-1.api.aws"},
        {"sts", "us-gov-west-1", {.fips = true}, "sts.us-gov-west-1.amazonaws.com"},
        {"kms", "us-gov-west-1", {.fips = true}, "kms-fips.us-gov-west-1.amazonaws.com"},
        {"sso", "eusc-de-east-1", {.dual_stack = true}, "portal.sso.eusc-de-east-1.api.amazonwebservices.eu"},
        {"sso_oidc", "us-west-2", {.fips = true}, "oidc-fips.us-west-2.amazonaws.com"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_URL url endpoint = aws_endpoint(cases[i].service, cases[i].region, cases[i].variant);
        assert_string_equal(endpoint.host, cases[i].host);
    }
}

/* `expected` is a host, or words of the error. */
static void assert_route(const char *file, aws_config aws, const char *service, const char *expected)
{
    AUTO_CLOSE int fd = memfd_create("config", 0);
    assert_null(file_write_at(fd, "config", file, strlen(file), 0));
    label path = label_of("/proc/self/fd/%d", fd);
    aws.config_file = path.text;
    aws.shared_credentials_file = "/dev/null";
    AUTO_ROUTE aws_route route = {0};
    err *e = aws_route_find(&(s3_config){.aws = aws}, service, NULL, &route);
    if (e) {
        assert_non_null(strstr(err_message(e), expected));
        err_free(e);
        return;
    }
    AUTO_URL url endpoint = aws_route_endpoint(&route, route.region.text);
    assert_string_equal(endpoint.host, expected);
}

static void variables_outrank_the_profile(void **state)
{
    (void)state;
    const aws_config none = {0};
    const char *fips = "[default]\nregion = us-west-2\nuse_fips_endpoint = true\n";
    assert_route(fips, none, "s3", "s3-fips.us-west-2.amazonaws.com");
    assert_route(fips, (aws_config){.use_fips_endpoint = "false", .use_dualstack_endpoint = "true"}, "sts",
                 "sts.us-west-2.api.aws");
    const char *nested = "[default]\ns3 =\n  use_dualstack_endpoint = true\n";
    assert_route(nested, none, "s3", "s3.dualstack.us-east-1.amazonaws.com");
    assert_route(nested, none, "sts", "sts.us-east-1.amazonaws.com");
    const char *ignoring =
        "[default]\nendpoint_url = http://a.test\nignore_configured_endpoint_urls = true\n";
    assert_route(ignoring, (aws_config){.endpoint_url = "b.test"}, "s3", "s3.us-east-1.amazonaws.com");
    assert_route(ignoring, (aws_config){.ignore_configured_endpoint_urls = "false"}, "kms", "a.test");
}

static void a_configuration_that_cannot_be_followed_leads_nowhere(void **state)
{
    (void)state;
    const aws_config none = {0};
    assert_route("[default]\nservices = gone\n", none, "s3", "no section [services gone]");
    assert_route("[default]\nendpoint_url = a b\n", none, "s3", "is not an endpoint");
    assert_route("[default]\nuse_fips_endpoint = perhaps\n", none, "s3", "use_fips_endpoint");
    assert_route("[default]\nregion = cn-north-1\nuse_fips_endpoint = true\n", none, "s3",
                 "no FIPS endpoint");
    assert_route("[default]\ns3 =\n addressing_style = both\n", none, "s3", "addressing_style");
}

static void assert_instance(const char *file, aws_config aws, const char *expected)
{
    AUTO_FREE char *text = str_copy(file);
    AUTO_PROFILE profile p = {0};
    AUTO_URL url endpoint = {0};
    profile_parse(text, "profile", "default", &p.config);
    assert_null(instance_endpoint(&aws, &p, &endpoint));
    assert_string_equal(endpoint.host, expected);
}

static void the_metadata_service_has_three_addresses(void **state)
{
    (void)state;
    const char *ipv6 = "[default]\nec2_metadata_service_endpoint_mode = IPv6\n";
    assert_instance(ipv6, (aws_config){0}, "[fd00:ec2::254]");
    assert_instance(ipv6, (aws_config){.ec2_metadata_service_endpoint_mode = "ipv4"}, "169.254.169.254");
    assert_instance("[default]\nec2_metadata_service_endpoint = http://a.test\n", (aws_config){0}, "a.test");
}

static void further_headers_are_read_in_every_form(void **state)
{
    (void)state;
    static const char *const forms[] = {"{\"A\": \"x, 'y'\", \"b-c\":\"u:1\"}",
                                        "[{a: 'x, ''y'' '}, {B-C: u:1}]", "a: x,  'y'\r\nb-c: u:1\n",
                                        "- a: \"x, 'y'\"\n- b-c: u:1"};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        AUTO_STRINGS strings headers = {0};
        assert_null(extra_headers_parse(forms[i], &headers));
        assert_int_equal(headers.count, 2);
        assert_string_equal(headers.items[0], "a:x, 'y'");
        assert_string_equal(headers.items[1], "b-c:u:1");
    }
    static const char *const bad[] = {"secret",
                                      "a:",
                                      "{a: secret",
                                      "a: \"secret",
                                      "a: \"secret\r\nb: c\"",
                                      "a b: secret",
                                      "a: secret\nA: again",
                                      "If-None-Match: secret",
                                      "a: \"secret\\n\""};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        AUTO_STRINGS strings headers = {0};
        err *e = extra_headers_parse(bad[i], &headers);
        assert_true(err_is(e, ERR_INVALID));
        assert_null(strstr(err_message(e), "secret"));
        err_free(e);
    }
}

static void our_md5_equals_openssl_s_at_every_length(void **state)
{
    (void)state;
    char bytes[300];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (char)(i * 151);
    assert_string_equal(md5_label_portably(NULL, 0).text, "1B2M2Y8AsgTpgAmY7PhCfg==");
    for (size_t length = 0; length <= sizeof bytes; length++) {
        const struct iovec buffers[] = {{bytes, length / 3}, {bytes + length / 3, length - length / 3}};
        assert_string_equal(md5_label_portably(buffers, 2).text, md5_label(buffers, 2).text);
    }
}

static void a_spare_copy_opens_only_if_it_is_whole(void **state)
{
    (void)state;
    char record[] = "{\"format\": 1}";
    const struct iovec content = {record, strlen(record)};
    assert_null(spare_copy_make(&content, 1, 10));
    AUTO_FREE char *copy = spare_copy_make(&content, 1, 100);
    AUTO_BUF buf opened = {0}, of_other_size = {0}, damaged = {0};
    assert_true(spare_copy_open(copy, content.iov_len, &opened));
    assert_string_equal(opened.data, record);
    assert_false(spare_copy_open(copy, content.iov_len + 1, &of_other_size));
    copy[20] = copy[20] == 'A' ? 'B' : 'A';
    assert_false(spare_copy_open(copy, content.iov_len, &damaged));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_partition_and_variant_has_its_host),
        cmocka_unit_test(variables_outrank_the_profile),
        cmocka_unit_test(a_configuration_that_cannot_be_followed_leads_nowhere),
        cmocka_unit_test(the_metadata_service_has_three_addresses),
        cmocka_unit_test(further_headers_are_read_in_every_form),
        cmocka_unit_test(our_md5_equals_openssl_s_at_every_length),
        cmocka_unit_test(a_spare_copy_opens_only_if_it_is_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
