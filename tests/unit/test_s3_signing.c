/* Signatures, and the URLs that they cover. The expected signatures were computed by botocore 1.43. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "storage/aws/address.h"
#include "storage/aws/sigv4.h"
#include "storage/store.h"

static void assert_signed(sigv4_request request, char *token, strings *headers, const char *expected)
{
    assert_null(parse_instant("2026-01-31T09:30:00Z", &request.when));
    sigv4_sign(&request, &(credentials){.key_id = "AKID", .secret = "se/cr+et", .token = token}, headers);
    AUTO_FREE char *whole =
        str_format("authorization:AWS4-HMAC-SHA256 Credential=AKID/20260131/%s/%s/aws4_request, %s",
                   request.region, request.service, expected);
    assert_string_equal(*VEC_LAST(headers), whole);
}

static void signs_odd_keys_tokens_and_names_that_start_alike(void **state)
{
    (void)state;
    AUTO_URL url endpoint = {0};
    assert_null(url_parse_endpoint("http://store.test:9000", &endpoint));
    AUTO_URL url object = aws_object_url(&endpoint, "bkt", true, "a b/\xC3\xA9+/../x");
    AUTO_BUF buf query = {0};
    url_add_parameter(&query, "partNumber", "2");
    url_add_parameter(&query, "uploadId", "a/b=");
    AUTO_STRINGS strings headers = {0};
    strings_add(&headers, str_copy("x-amz-server-side-encryption-aws-kms-key-id:alias/k"));
    strings_add(&headers, str_copy("x-amz-server-side-encryption:aws:kms"));
    strings_add(&headers, str_copy("x-amz-content-sha256:" SIGV4_UNSIGNED_PAYLOAD));
    assert_signed((sigv4_request){"PUT", &object, query.data, SIGV4_UNSIGNED_PAYLOAD, "s3", "eu-west-1", 0},
                  "tok/en==", &headers,
                  "SignedHeaders=host;x-amz-content-sha256;x-amz-date;x-amz-security-token;"
                  "x-amz-server-side-encryption;x-amz-server-side-encryption-aws-kms-key-id, "
                  "Signature=dd4b528dedc768ef24f090887618c9de37ad06ef2418335eb84836ec68977948");
}

static void signs_a_query_to_a_virtual_host(void **state)
{
    (void)state;
    AUTO_URL url endpoint = aws_endpoint("s3", "us-east-1", (aws_variant){0});
    AUTO_URL url bucket = aws_object_url(&endpoint, "bkt", false, NULL);
    AUTO_FREE char *text = url_text(&bucket, "prefix=p%2F&uploads=");
    assert_string_equal(text, "https://bkt.s3.us-east-1.amazonaws.com/?prefix=p%2F&uploads=");
    AUTO_STRINGS strings headers = {0};
    strings_add(&headers, str_copy("x-amz-content-sha256:" SIGV4_UNSIGNED_PAYLOAD));
    assert_signed(
        (sigv4_request){"GET", &bucket, "prefix=p%2F&uploads=", SIGV4_UNSIGNED_PAYLOAD, "s3", "us-east-1", 0},
        NULL, &headers,
        "SignedHeaders=host;x-amz-content-sha256;x-amz-date, "
        "Signature=4c6280fca8a86735b7e517bbfca87013fe095ef9c142a2badbfea24a4ae00026");
}

static void signs_a_form_for_sts(void **state)
{
    (void)state;
    static const char form[] = "Action=AssumeRole";
    AUTO_URL url endpoint = aws_endpoint("sts", "cn-north-1", (aws_variant){0});
    AUTO_FREE char *hash = sigv4_hash(form, sizeof form - 1);
    AUTO_STRINGS strings headers = {0};
    strings_add(&headers, str_copy("content-type:application/x-www-form-urlencoded"));
    assert_signed((sigv4_request){"POST", &endpoint, NULL, hash, "sts", "cn-north-1", 0}, NULL, &headers,
                  "SignedHeaders=content-type;host;x-amz-date, "
                  "Signature=0235cae615f6c4d32e2adb3cc3c5eae21dcfdac96513e8e1d048add21d2b2ea9");
}

static void endpoints_are_taken_as_people_type_them(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"store.test", "https://store.test"},
        {" store.test:9000/ ", "https://store.test:9000"},
        {"HTTP://Store.Test:80//", "http://store.test"},
        {"https://store.test:443", "https://store.test"},
        {"https://store.test:80", "https://store.test:80"},
        {"http://[::1]:9000", "http://[::1]:9000"},
        {"https://store.test/storage/v1/", "https://store.test/storage/v1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_URL url endpoint = {0};
        assert_null(url_parse_endpoint(cases[i][0], &endpoint));
        AUTO_FREE char *text = url_text(&endpoint, NULL);
        assert_string_equal(text, cases[i][1]);
    }
}

static void malformed_endpoints_are_refused(void **state)
{
    (void)state;
    static const char *const cases[] = {"",
                                        "http://",
                                        "ftp://a",
                                        "s3://bucket",
                                        "a:0",
                                        "a:65536",
                                        "a:port",
                                        "a b",
                                        "a\r\nx-amz-acl:public",
                                        "[::1",
                                        "a/?x",
                                        "http://me:secret@a"};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        url endpoint = {0};
        err *e = url_parse_endpoint(cases[i], &endpoint);
        assert_true(err_is(e, ERR_INVALID));
        assert_null(strstr(err_message(e), "secret"));
        err_free(e);
    }
}

static void listed_keys_are_decoded(void **state)
{
    (void)state;
    char text[] = "a+b%20c%2B%c3%A9";
    assert_true(url_decode(text));
    assert_string_equal(text, "a b c+\xC3\xA9");
    assert_false(url_decode((char[]){"%"}));
    assert_false(url_decode((char[]){"a%4"}));
    assert_false(url_decode((char[]){"a%00b"}));
}

static void only_plain_bucket_names_go_in_the_host(void **state)
{
    (void)state;
    assert_true(aws_bucket_fits_host("my-backups-2"));
    assert_false(aws_bucket_fits_host("my.backups"));
    assert_false(aws_bucket_fits_host("My_Backups"));
}

static void bad_settings_are_refused_on_opening(void **state)
{
    (void)state;
    static const store_config cases[] = {
        {.location = "s3://"},
        {.location = "s3://host:9000/bucket"},
        {.location = "s3://b/line\nbreak"},
        {.location = "s3://b/\xFF"},
        {.location = "s3://b", .s3.region = "evil.test/"},
        {.location = "s3://b", .s3.path_style = "perhaps"},
        {.location = "s3://b", .s3.sse = "AES-256"},
        {.location = "s3://b", .s3.sse_kms_key = "alias/k"},
        {.location = "s3://b", .s3 = {.sse = "AES256", .sse_kms_key = "alias/k"}},
        {.location = "s3://b", .s3 = {.sse = "aws:kms", .sse_kms_key = "k\r\nx-amz-acl:public-read"}},
        {.location = "s3://b", .s3.storage_class = "STANDARD\r\nx-amz-acl:public-read"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        store *s = NULL;
        err *e = store_open(&cases[i], &s);
        assert_true(err_is(e, ERR_INVALID));
        err_free(e);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(signs_odd_keys_tokens_and_names_that_start_alike),
        cmocka_unit_test(signs_a_query_to_a_virtual_host),
        cmocka_unit_test(signs_a_form_for_sts),
        cmocka_unit_test(endpoints_are_taken_as_people_type_them),
        cmocka_unit_test(malformed_endpoints_are_refused),
        cmocka_unit_test(listed_keys_are_decoded),
        cmocka_unit_test(only_plain_bucket_names_go_in_the_host),
        cmocka_unit_test(bad_settings_are_refused_on_opening),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
