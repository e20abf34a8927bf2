/* The syntax of the settings file. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "base/mem.h"
#include "cmd/settings/config_file.h"

static err *note(void *seen, const char *key, const char *value, unsigned line)
{
    buf_printf(seen, "%u:%s=<%s>", line, key, value);
    return NULL;
}

static void assert_read(const char *lines, const char *expected)
{
    AUTO_BUF buf text = {0};
    AUTO_BUF buf seen = {0};
    buf_puts(&text, lines);
    assert_null(config_file_parse(&text, note, &seen));
    assert_string_equal(buf_text(&seen), expected);
}

static void files_are_read_as_people_write_them(void **state)
{
    (void)state;
    assert_read("", "");
    assert_read("\u00A0a\u00A0=\u00A0 x y\u00A0\nb =\u00A0'2'\u00A0# why", "1:a=<x y>2:b=<2>");
    assert_read("\xEF\xBB\xBF"
                "a = 1\r\n\r\n# no\r; no\n\tb:2  ",
                "1:a=<1>5:b=<2>");
    assert_read("export A=\"x \\\"y\\\" \\$z \\q\" # why\nexported='\\n#'",
                "1:A=<x \"y\" $z \\q>2:exported=<\\n#>");
    assert_read("a=#b#c # why # not\nb = # none\nc = x=y:z", "1:a=<#b#c>2:b=<>3:c=<x=y:z>");
}

static void a_refusal_names_the_line_and_never_the_value(void **state)
{
    (void)state;
    const char *const lines[] = {"secret",           "= secret",       "a secret", "a = 'secret",
                                 "a = \"secret\\\"", "a = 'x' secret", "[secret]", "a = \u201Csecret\u201D"};
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        AUTO_BUF buf text = {0};
        AUTO_BUF buf seen = {0};
        buf_printf(&text, "# first\n%s\n", lines[i]);
        err *e = config_file_parse(&text, note, &seen);
        assert_true(err_is(e, ERR_INVALID));
        assert_non_null(strstr(err_message(e), "line 2"));
        assert_null(strstr(err_message(e), "secret"));
        err_free(e);
    }
}

static void json_may_have_comments_and_trailing_commas(void **state)
{
    (void)state;
    const char *const cases[][2] = {
        {"// only a comment\r\n", ""},
        {"{\"a\": \"//x #y /*z*/ ,}\\\"\u00A0\", # \"b\": {}\r\"c\":\u00A01, /* } **/\n}",
         "0:a=<//x #y /*z*/ ,}\"\u00A0>0:c=<1>"},
        {"{\"a\": \"\\\\\", // it's \"open\n}", "0:a=<\\>"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_BUF buf text = {0};
        AUTO_BUF buf seen = {0};
        buf_puts(&text, cases[i][0]);
        assert_null(config_file_parse_json(&text, note, &seen));
        assert_string_equal(buf_text(&seen), cases[i][1]);
    }
}

static void any_value_reads_back(void **state)
{
    (void)state;
    for (int first = 1; first < 256; first++) {
        for (const char *second = "a\\\"'\n\r #n$"; *second; second++) {
            AUTO_BUF buf text = {0};
            AUTO_FREE char *value = str_format("%c%c", first, *second);
            AUTO_FREE char *expected = str_format("1:key=<%s>", value);
            config_file_append(&text, "key", value);
            assert_read(text.data, expected);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_are_read_as_people_write_them),
        cmocka_unit_test(a_refusal_names_the_line_and_never_the_value),
        cmocka_unit_test(json_may_have_comments_and_trailing_commas),
        cmocka_unit_test(any_value_reads_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
