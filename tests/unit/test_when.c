/* Times as people type them. */
#include "tests/unit/helpers.h"

#include "base/when.h"

#define BERLIN "CET-1CEST,M3.5.0,M10.5.0/3"
/* In Berlin it is February already. */
#define NOW "2026-01-31T23:30:00Z"

static err *read_in_berlin(const char *text, instant *out)
{
    instant now = 0;
    assert_int_equal(setenv("TZ", BERLIN, 1), 0);
    assert_ok(parse_instant(NOW, &now));
    return parse_when(text, now, out);
}

static void assert_means(const char *text, const char *utc)
{
    instant when = 0, again = 0;
    assert_ok(read_in_berlin(text, &when));
    assert_string_equal(format_instant(when).text, utc);
    assert_ok(read_in_berlin(format_when(when).text, &again));
    assert_true(again == when);
}

static void assert_refused(const char *text, const char *cause)
{
    instant when = 0;
    err *e = read_in_berlin(text, &when);
    if (!err_is(e, ERR_INVALID) || !strstr(err_message(e), cause))
        fail_msg("\"%s\": %s", text, e ? err_message(e) : "accepted");
    err_free(e);
}

TEST(one_instant_has_many_spellings)
{
    const char *spellings[] = {
        "2026-01-05T08:30:00Z",
        "2026-01-05t08:30z",
        "20260105T083000Z",
        "2026-01-05 09:30:00+01",
        "2026-01-05 14:00:00+05:30",
        "2026-01-05 03:30:00 -0500",
        "2026-01-05 08:30:00 UTC",
        "2026-01-05 08:30 gmt",
        "2026-01-05 09:30:00.000 CET",
        "2026-01-05 09:30:00",
        "2026/1/5 9:30",
        "2026-01-05 9:30 AM",
        " '2026-01-05 09:30:00+01'",
        "2026-01-05 09:30 +0100 CET",
        "2026-01-04 11:30pm -09",
    };
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        assert_means(spellings[i], "2026-01-05T08:30:00Z");
}

TEST(fractions_keep_microseconds)
{
    assert_means("2026-01-05 08:30:00.25+00", "2026-01-05T08:30:00.25Z");
    assert_means("2026-01-05T08:30:00,000001Z", "2026-01-05T08:30:00.000001Z");
    assert_means("2026-01-05T08:30:00.123456789Z", "2026-01-05T08:30:00.123456Z");
}

TEST(today_is_that_of_the_zone_given)
{
    assert_means("00:10", "2026-01-31T23:10:00Z");
    assert_means("12:10 am", "2026-01-31T23:10:00Z");
    assert_means("today 00:10 UTC", "2026-01-31T00:10:00Z");
    assert_means("Yesterday 14:30", "2026-01-31T13:30:00Z");
    assert_means("yesterday 14:30Z", "2026-01-30T14:30:00Z");
    assert_means("2026-07-01", "2026-06-30T22:00:00Z");
}

TEST(ages_count_back_from_now)
{
    assert_means("now", NOW);
    assert_means("15 minutes ago", "2026-01-31T23:15:00Z");
    assert_means("an hour ago", "2026-01-31T22:30:00Z");
    assert_means("1h30m ago", "2026-01-31T22:00:00Z");
    assert_means("1.5 Days AGO", "2026-01-30T11:30:00Z");
    assert_refused("15 ago", "not a time");
    assert_refused("1 month ago", "not a duration");
    assert_refused("9000 weeks ago", "before 1970");
}

TEST(a_clock_change_needs_a_zone)
{
    assert_refused("2026-03-29 02:30", "never");
    assert_refused("2026-10-25 02:30", "twice");
    assert_means("2026-10-25 02:30 CEST", "2026-10-25T00:30:00Z");
    assert_means("2026-10-25 02:30 CET", "2026-10-25T01:30:00Z");
}

TEST(nothing_is_guessed_or_ignored)
{
    const char *unreadable[] = {"",
                                "1430",
                                "01/02/2026",
                                "15 minutes",
                                "14:3",
                                "13:00 pm",
                                "2026-01-05 09:30+16",
                                "14:30+01 yesterday",
                                "2026-01-05 09:30:00:00"};
    for (size_t i = 0; i < COUNT_OF(unreadable); i++)
        assert_refused(unreadable[i], "not a time");
    assert_refused("2026-02-30", "no such date");
    assert_refused("2026-01-05 25:00", "no such date");
    assert_refused("2026-01-05 09:30 CST", "\"CST\" is not this host's");
    assert_refused("2026-01-05 09:30 America/Lima", "\"America/Lima\" is not this host's");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_instant_has_many_spellings),  cmocka_unit_test(fractions_keep_microseconds),
        cmocka_unit_test(today_is_that_of_the_zone_given), cmocka_unit_test(ages_count_back_from_now),
        cmocka_unit_test(a_clock_change_needs_a_zone),     cmocka_unit_test(nothing_is_guessed_or_ignored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
