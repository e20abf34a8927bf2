/* The parts of the credential chain that need no service. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "storage/aws/profile.h"
#include "storage/aws/sources.h"

static void reads_files_as_editors_save_them(void **state)
{
    (void)state;
    char text[] = "\xEF\xBB\xBF[ prod ]  # live\r\n"
                  "; aws_session_token = commented\r\n"
                  "  AWS_ACCESS_KEY_ID=old\r\n"
                  "\taws_secret_access_key  =  a#b;c=  # rotated in May\r\n"
                  "[other]\r\n"
                  "region = elsewhere\r\n"
                  "[prod]\r\n"
                  "credential_process = \"/my tools/keys\" --tag ' #1'\r\n"
                  "endpoint_url: http://127.0.0.1:9000/a=b\r\n"
                  "aws_access_key_id = \"new\"";
    AUTO_PROFILE profile p = {0};
    profile_parse(text, NULL, "prod", &p.credentials);
    assert_string_equal(profile_get(&p, "aws_access_key_id"), "new");
    assert_string_equal(profile_get(&p, "aws_secret_access_key"), "a#b;c=");
    assert_string_equal(profile_get(&p, "credential_process"), "\"/my tools/keys\" --tag ' #1'");
    assert_string_equal(profile_get(&p, "endpoint_url"), "http://127.0.0.1:9000/a=b");
    assert_null(profile_get(&p, "aws_session_token"));
    assert_null(profile_get(&p, "region"));
}

static void assert_region(const char *name, const char *expected)
{
    char text[] = "[default]\nregion = first\n"
                  "[profile  prod]\nregion = second\ns3 =\n  region = nested\noutput = json\n"
                  "[profile \"two words\"]\nregion = third\n"
                  "[prod]\nregion = not-a-profile\n"
                  "[sso-session prod]\nregion = nor-this\n";
    AUTO_PROFILE profile p = {0};
    profile_parse(text, "profile", name, &p.config);
    assert_int_equal(p.config.found, expected != NULL);
    if (expected)
        assert_string_equal(profile_get(&p, "region"), expected);
}

static void config_files_name_profiles_differently(void **state)
{
    (void)state;
    assert_region("default", "first");
    assert_region("prod", "second");
    assert_region("two words", "third");
    assert_region("pro", NULL);
}

static void assert_container_url(const char *relative, const char *full, const char *expected)
{
    AUTO_FREE char *found = NULL;
    err *e = container_url(
        &(aws_config){.container_credentials_relative_uri = relative, .container_credentials_full_uri = full},
        &found);
    assert_int_equal(err_is(e, ERR_INVALID), !expected);
    if (expected)
        assert_string_equal(found, expected);
    err_free(e);
}

static void container_tokens_travel_only_locally_or_encrypted(void **state)
{
    (void)state;
    assert_container_url("/v2/credentials/x", "http://localhost/", "http://169.254.170.2/v2/credentials/x");
    assert_container_url("@elsewhere.test/", NULL, NULL);
    static const char *const allowed[] = {"http://127.9.0.1:81/a?b",  "http://localhost",
                                          "http://[::1]:81/",         "http://169.254.170.23/v1",
                                          "http://[fd00:ec2::23]/v1", "https://elsewhere.test/"};
    for (size_t i = 0; i < COUNT_OF(allowed); i++)
        assert_container_url(NULL, allowed[i], allowed[i]);
    static const char *const refused[] = {"http://elsewhere.test/",
                                          "http://127.0.0.1.elsewhere.test/",
                                          "http://127.0.0.1:80@elsewhere.test/",
                                          "http://10.0.0.1/",
                                          "file:///keys",
                                          "localhost/keys"};
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_container_url(NULL, refused[i], NULL);
}

static void keys_cannot_break_out_of_a_header(void **state)
{
    (void)state;
    static const char *const cases[][3] = {{"id\r\nx:y", "secret", NULL},
                                           {"id", "secret\n", NULL},
                                           {"id", "secret", "token\nx:y"},
                                           {"id", NULL, NULL},
                                           {"", "secret", NULL}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        credentials keys = {0};
        err *e = credentials_fill(&keys, "a test", cases[i][0], cases[i][1], cases[i][2], NULL);
        assert_true(err_is(e, ERR_INVALID));
        err_free(e);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_files_as_editors_save_them),
        cmocka_unit_test(config_files_name_profiles_differently),
        cmocka_unit_test(container_tokens_travel_only_locally_or_encrypted),
        cmocka_unit_test(keys_cannot_break_out_of_a_header),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
