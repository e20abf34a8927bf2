/* Text as people and other programs write it: units, instants, quoting, paths and JSON. */
#include "tests/unit/helpers.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"

TEST(numbers_are_whole_and_fit_64_bits)
{
    uint64_t value = 0;
    assert_ok(parse_number("18446744073709551615", &value));
    assert_true(value == UINT64_MAX);
    const char *bad[] = {"", "-1", "+1", " 1", "1 ", "1.0", "0x1", "18446744073709551616"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_fails(ERR_INVALID, parse_number(bad[i], &value));
}

TEST(sizes_are_powers_of_1024)
{
    const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {
        {"4096", 4096}, {"64m", 64 * MIB}, {"512MB", 512 * MIB}, {"1.5 GiB", 3 * GIB / 2}, {"0kB", 0}};
    uint64_t bytes = 0;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_ok(parse_size(good[i].text, &bytes));
        assert_int_equal(bytes, good[i].bytes);
    }
    const char *bad[] = {"", "MB", ".", "1.2.3", "-1", "1e3", "1 XB", "1MB2", "1 2", "99999999TB"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_fails(ERR_INVALID, parse_size(bad[i], &bytes));
    assert_string_equal(format_size(1023).text, "1023 B");
    assert_string_equal(format_size(3 * MIB / 2).text, "1.5 MiB");
    assert_string_equal(format_size(UINT64_MAX).text, "16384 PiB");
}

TEST(durations_add_up_their_parts)
{
    const struct {
        const char *text;
        double seconds;
    } good[] = {{"90", 90}, {"250ms", 0.25}, {"5 min", 300}, {"1h30m", 5400}, {"14d", 1209600}};
    double seconds = 0;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_ok(parse_duration(good[i].text, &seconds));
        assert_true(seconds == good[i].seconds);
    }
    const char *bad[] = {"", "soon", "-5s", "1 2", "5 months", "99999999999999w"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_fails(ERR_INVALID, parse_duration(bad[i], &seconds));
    assert_string_equal(format_duration(-1).text, "0.0 s");
    assert_string_equal(format_duration(125).text, "2 min 5 s");
    assert_string_equal(format_duration(5400).text, "1 h 30 min");
}

TEST(switches_take_any_case)
{
    bool on = false;
    assert_ok(parse_switch("ON", &on));
    assert_true(on);
    assert_ok(parse_switch("False", &on));
    assert_false(on);
    assert_fails(ERR_INVALID, parse_switch("maybe", &on));
}

TEST(instants_survive_being_text)
{
    instant when = 0;
    assert_ok(parse_instant("2000-01-01T02:00:00.250000999+02:00", &when));
    assert_int_equal(when, INT64_C(946684800250000));
    assert_string_equal(format_instant(when).text, "2000-01-01T00:00:00.25Z");
    assert_string_equal(format_instant(-1).text, "1969-12-31T23:59:59.999999Z");
    assert_string_equal(format_instant(10 * MICROS_PER_SECOND).text, "1970-01-01T00:00:10Z");
    for (uint64_t seed = 1, i = 0; i < 1000; i++) {
        instant drawn = (instant)draw(&seed, 4000000000) * MICROS_PER_SECOND + (instant)draw(&seed, 1000000);
        assert_ok(parse_instant(format_instant(drawn).text, &when));
        assert_int_equal(when, drawn);
    }
    const char *bad[] = {"", "2026-01-31", "2026-01-31T09:30:00", "2026-02-31T09:30:00Z",
                         "2026-01-31T09:30:00Zx"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_fails(ERR_INVALID, parse_instant(bad[i], &when));
}

TEST(quoting_keeps_text_harmless)
{
    assert_owned_equal(text_shell_word("/usr/bin/wal-c"), "/usr/bin/wal-c");
    assert_owned_equal(text_shell_word(""), "''");
    assert_owned_equal(text_shell_word("it's $x"), "'it'\\''s $x'");
    assert_owned_equal(text_printable("a\033[2J\r\n"), "a\\x1b[2J\\x0d\n");
    assert_owned_equal(text_printable("\xC2\x9B \x9B \xC4\x9B \xE9"), "\\xc2\\x9b \\x9b \xC4\x9B \xE9");
    assert_owned_equal(text_one_line("a\tb\n"), "a\\x09b\\x0a");
    assert_owned_equal(text_one_message("a\nERROR: b\n  c\n"), "a\n\tERROR: b\n  c\n");
    assert_owned_equal(text_as_utf8("é😀"), "é😀");
    assert_owned_equal(text_as_utf8("\xC0\x80|\xED\xA0\x80|\xE2\x82"), "��|���|��");
}

TEST(lines_and_near_misses)
{
    char text[] = " one \r\n\nlast", *cursor = text;
    assert_string_equal(text_trim(text_next_line(&cursor)), "one");
    assert_string_equal(text_next_line(&cursor), "");
    assert_string_equal(text_next_line(&cursor), "last");
    assert_null(text_next_line(&cursor));
    assert_int_equal(text_distance("kitten", "SITTING"), 3);
    assert_int_equal(text_distance("", "abc"), 3);
    assert_int_equal(text_distance("inti", "init"), 1);
}

TEST(paths_are_taken_apart_as_text)
{
    assert_owned_equal(path_absolute("//a/./b//"), "/a/b");
    assert_owned_equal(path_parent("/a"), "/");
    assert_owned_equal(path_parent("a"), ".");
    assert_owned_equal(path_join("/", "a"), "/a");
    assert_true(path_is_within("/no-such/data/x", "/no-such/data"));
    assert_false(path_is_within("/no-such/data2", "/no-such/data"));
}

TEST(json_keeps_all_64_bits)
{
    AUTO_BUF buf text = {0};
    AUTO_BUF buf printed = {0};
    AUTO_JSON json_t *document = NULL;
    buf_puts(&text, "{\"max\":18446744073709551615,\"edge\":9223372036854775808,\"fits\":9223372036854775807,"
                    "\"text\":\"\\\" 18446744073709551615\",\"minus\":-1,\"over\":18446744073709551616}");
    assert_ok(json_parse(&text, &document));
    uint64_t value = 0;
    assert_true(json_member_u64(document, "edge", &value) && value == (uint64_t)INT64_MAX + 1);
    assert_true(json_member_u64(document, "fits", &value) && value == INT64_MAX);
    assert_true(json_member_u64(document, "max", &value) && value == UINT64_MAX);
    const char *others[] = {"text", "minus", "over", "absent"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_true(!json_member_u64(document, others[i], &value) && value == UINT64_MAX);
    assert_null(json_member_text(document, "max"));
    json_object_set_new(document, "max", json_u64(UINT64_MAX));
    json_print(document, 0, &printed);
    assert_string_equal(printed.data, text.data);
}

TEST(json_that_is_cut_or_padded_is_refused)
{
    static const char whole[] = "{\"a\":[1,\"\\\\\"]}\0x";
    for (size_t length = 0; length < sizeof whole; length++) {
        AUTO_BUF buf text = {0};
        AUTO_JSON json_t *document = NULL;
        buf_append(&text, whole, length);
        assert_fails(length == strlen(whole) ? 0 : ERR_CORRUPT, json_parse(&text, &document));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_are_whole_and_fit_64_bits),
        cmocka_unit_test(sizes_are_powers_of_1024),
        cmocka_unit_test(durations_add_up_their_parts),
        cmocka_unit_test(switches_take_any_case),
        cmocka_unit_test(instants_survive_being_text),
        cmocka_unit_test(quoting_keeps_text_harmless),
        cmocka_unit_test(lines_and_near_misses),
        cmocka_unit_test(paths_are_taken_apart_as_text),
        cmocka_unit_test(json_keeps_all_64_bits),
        cmocka_unit_test(json_that_is_cut_or_padded_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
