/* The checksum, the encodings and the small parsers of the Google and Azure stores. */
#include "tests/unit/helpers.h"

#include "storage/azure/crc64.h"
#include "storage/cloud/batch.h"
#include "storage/cloud/encoding.h"
#include "storage/cloud/oauth.h"

TEST(crc64_has_the_published_check_value_at_any_length_and_alignment)
{
    assert_int_equal(crc64(0, "123456789", 9), UINT64_C(0xAE8B14860A799888));
    uint64_t seed = 1;
    AUTO_BUF buf noise = {0};
    append_noise(&noise, 3000, &seed);
    for (size_t length = 0; length < 2000; length++) {
        const char *start = noise.data + draw(&seed, 1000);
        size_t cut = draw(&seed, length + 1);
        assert_int_equal(crc64(crc64(0, start, cut), start + cut, length - cut),
                         crc64_portable(0, start, length));
    }
}

TEST(base64_is_strict_and_has_a_form_for_urls)
{
    AUTO_BUF buf text = {0}, bytes = {0};
    base64_append_for_url(&text, "\xFB\xFF", 2);
    assert_string_equal(text.data, "-_8");
    assert_true(base64_decode("YQ==", &bytes) && base64_decode("YmM=", &bytes));
    assert_string_equal(bytes.data, "abc");
    static const char *const bad[] = {"", "YQ", "Y===", "YQ==YQ==", " YQ==", "-_8="};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(base64_decode(bad[i], &bytes));
}

TEST(a_batch_confirms_only_what_it_names_as_gone)
{
    char reply[] = "--r\r\nContent-ID: <response-1>\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n"
                   "--r\r\ncontent-id: 0\r\n\r\nHTTP/1.1 404 Not Found\r\n\r\n"
                   "--r\r\nContent-ID: 2\r\n\r\nHTTP/1.1 403 Forbidden\r\n\r\nHTTP/1.1 200 in a body\r\n"
                   "--r\r\nContent-ID: 3\r\n--r\r\n\r\nHTTP/1.1 202 of no request\r\n"
                   "--r\r\nContent-ID: 4\r\n\r\nHTTP/1.1 202 of another batch\r\n--r--";
    bool gone[4] = {0};
    batch_read_reply(reply, gone, COUNT_OF(gone));
    assert_memory_equal(gone, ((bool[]){true, true, false, false}), sizeof gone);
}

TEST(a_tokens_end_is_read_in_each_services_form)
{
    static const struct {
        const char *answer;
        instant seconds; /* -1 if it is refused */
    } cases[] = {
        {"{\"access_token\":\"t\",\"expires_in\":60}", 60},
        {"{\"access_token\":\"t\",\"expires_in\":\"60\",\"expires_on\":\"1\"}", 60},
        {"{\"access_token\":\"t\",\"expires_on\":\"1060\"}", 60},
        {"{\"accessToken\":\"t\",\"expireTime\":\"1970-01-01T00:17:40Z\"}", 60},
        {"{\"access_token\":\"t\",\"expires_on\":1}", 0},
        {"{\"access_token\":\"t\",\"expires_in\":18446744073709551615}", 3600},
        {"{\"access_token\":\"t\\r\\nx: y\"}", -1},
        {"{}", -1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_CREDENTIALS credentials got = {0};
        buf answer = {(char *)cases[i].answer, strlen(cases[i].answer)};
        bool ok = err_succeeded(token_parse(&answer, 5, 1000 * MICROS_PER_SECOND, &got));
        assert_int_equal(ok ? (got.expires - 5) / MICROS_PER_SECOND : -1, cases[i].seconds);
    }
}

/* Opening makes no request. */
TEST(a_token_never_leaves_this_host_in_the_clear)
{
    store *s = NULL;
    assert_fails(ERR_INVALID,
                 store_open(&(store_config){"gs://b", .google.endpoint = "http://store.test"}, &s));
    store_config azure = {"azure://c", .azure = {.account = "a", .endpoint = "http://127.0.0.1.test"}};
    assert_fails(ERR_INVALID, store_open(&azure, &s));
    azure.azure = (azure_config){.account = "a", .environment = "AzureChinaCloud"};
    assert_ok(store_open(&azure, &s));
    assert_string_equal(store_identity(s), "https://a.blob.core.chinacloudapi.cn/c/");
    store_close(s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(crc64_has_the_published_check_value_at_any_length_and_alignment),
        cmocka_unit_test(base64_is_strict_and_has_a_form_for_urls),
        cmocka_unit_test(a_batch_confirms_only_what_it_names_as_gone),
        cmocka_unit_test(a_tokens_end_is_read_in_each_services_form),
        cmocka_unit_test(a_token_never_leaves_this_host_in_the_clear),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
