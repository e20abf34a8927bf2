/*
 * Times are pasted from psql, logs and `date` by someone who is choosing where a recovery stops, so a wrong
 * guess loses data. Many forms are accepted, but one with two meanings is refused: a local time that a clock
 * change repeats or skips, or the name of a zone other than UTC and this host's.
 */
#include "base/when.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "base/mem.h"
#include "base/text.h"

typedef struct {
    const char *at;
    struct tm fields;
    int64_t micros;
} reading;

static bool take_word(reading *r, const char *word)
{
    bool found = strncasecmp(r->at, word, strlen(word)) == 0;
    r->at += found ? strlen(word) : 0;
    return found;
}

/* Not the "Am" of "America/Lima". */
static bool take_whole_word(reading *r, const char *word)
{
    size_t length = strlen(word);
    return strncasecmp(r->at, word, length) == 0 && !isalpha((unsigned char)r->at[length]) &&
           take_word(r, word);
}

static void skip_blanks(reading *r)
{
    r->at += strspn(r->at, " \t");
}

static bool take_number(reading *r, size_t fewest, size_t most, int *out)
{
    size_t digits = MIN(strspn(r->at, TEXT_DIGITS), most);
    if (digits < fewest)
        return false;
    for (*out = 0; digits > 0; digits--)
        *out = *out * 10 + (*r->at++ - '0');
    return true;
}

static bool take_date(reading *r, const struct tm *today)
{
    struct tm *t = &r->fields;
    size_t digits = strspn(r->at, TEXT_DIGITS);
    if (digits != 4 && digits != 8) {
        bool yesterday = take_word(r, "yesterday");
        *t = (struct tm){
            .tm_year = today->tm_year, .tm_mon = today->tm_mon, .tm_mday = today->tm_mday - yesterday};
        timegm(t);
        return yesterday || take_word(r, "today") || (digits > 0 && r->at[digits] == ':');
    }
    const char *separator = digits == 8 ? "" : r->at[4] == '/' ? "/" : "-";
    bool read = take_number(r, 4, 4, &t->tm_year) && take_word(r, separator) &&
                take_number(r, 1, 2, &t->tm_mon) && take_word(r, separator) &&
                take_number(r, 1, 2, &t->tm_mday);
    t->tm_year -= 1900;
    t->tm_mon--;
    return read;
}

static bool take_time_of_day(reading *r)
{
    struct tm *t = &r->fields;
    const char *separator = strspn(r->at, TEXT_DIGITS) > 2 ? "" : ":";
    if (!take_number(r, 1, 2, &t->tm_hour) || !take_word(r, separator) || !take_number(r, 2, 2, &t->tm_min))
        return false;
    bool has_seconds = *separator ? take_word(r, ":") : isdigit((unsigned char)*r->at);
    if (has_seconds && !take_number(r, 2, 2, &t->tm_sec))
        return false;
    if (has_seconds && (take_word(r, ".") || take_word(r, ",")))
        for (int64_t weight = MICROS_PER_SECOND / 10; isdigit((unsigned char)*r->at); weight /= 10)
            r->micros += (*r->at++ - '0') * weight;
    skip_blanks(r);
    bool afternoon = take_whole_word(r, "pm");
    if (!afternoon && !take_whole_word(r, "am"))
        return true;
    bool valid = t->tm_hour >= 1 && t->tm_hour <= 12;
    t->tm_hour = t->tm_hour % 12 + (afternoon ? 12 : 0);
    return valid;
}

static bool take_offset(reading *r, int *seconds)
{
    int sign = *r->at == '-' ? -1 : 1, hours = 0, minutes = 0;
    if ((!take_word(r, "+") && !take_word(r, "-")) || !take_number(r, 1, 2, &hours))
        return false;
    if ((take_word(r, ":") || isdigit((unsigned char)*r->at)) && !take_number(r, 2, 2, &minutes))
        return false;
    *seconds = sign * (hours * 3600 + minutes * 60);
    /* `date` and Go repeat the offset as a name. */
    skip_blanks(r);
    size_t letters = 0;
    while (isupper((unsigned char)r->at[letters]))
        letters++;
    r->at += letters >= 3 && letters <= 4 ? letters : 0;
    return hours <= 15 && minutes < 60;
}

static bool same_clock_reading(const struct tm *a, const struct tm *b)
{
    return a->tm_year == b->tm_year && a->tm_mon == b->tm_mon && a->tm_mday == b->tm_mday &&
           a->tm_hour == b->tm_hour && a->tm_min == b->tm_min && a->tm_sec == b->tm_sec;
}

/* `zone` is empty, or must be this host's own name for its zone at that time: "CST" means five things. */
static err *resolve_local(const struct tm *fields, const char *zone, time_t *out)
{
    int matches = 0;
    for (int is_summer = 0; is_summer < 2; is_summer++) {
        struct tm tried = *fields;
        tried.tm_isdst = is_summer;
        time_t seconds = mktime(&tried);
        if (same_clock_reading(&tried, fields) && (!*zone || strcasecmp(zone, tried.tm_zone) == 0) &&
            (matches == 0 || seconds != *out)) {
            *out = seconds;
            matches++;
        }
    }
    if (matches == 1)
        return NULL;
    return err_hint(*zone ? err_new(ERR_INVALID, "\"%s\" is not this host's time zone", zone)
                          : err_new(ERR_INVALID, "a clock change makes that local time occur %s",
                                    matches ? "twice" : "never"),
                    "give the offset from UTC, such as +01:00");
}

static err *not_a_time(void)
{
    return err_hint(err_new(ERR_INVALID, "it is not a time that wal-c can read"),
                    "write it like \"2026-01-31 09:30:00+01\", 2026-01-31T08:30:00Z or \"15 minutes ago\"");
}

/* Leaves `r->at` at the zone. */
static bool take_clock_reading(reading *r, const struct tm *today)
{
    if (!take_date(r, today))
        return false;
    skip_blanks(r);
    if ((take_word(r, "T") || isdigit((unsigned char)*r->at)) && !take_time_of_day(r))
        return false;
    skip_blanks(r);
    return true;
}

static err *parse_absolute(const char *text, instant now, instant *out)
{
    reading r = {.at = text};
    struct tm today;
    time_t seconds = now / MICROS_PER_SECOND;
    tzset();
    if (!take_clock_reading(&r, localtime_r(&seconds, &today)))
        return not_a_time();

    int offset = 0;
    const char *zone = r.at;
    bool has_offset = *zone == '+' || *zone == '-';
    if (has_offset ? !take_offset(&r, &offset) || *r.at : *zone && !isalpha((unsigned char)*zone))
        return not_a_time();
    has_offset |= strcasecmp(zone, "Z") == 0 || strcasecmp(zone, "UTC") == 0 || strcasecmp(zone, "GMT") == 0;
    if (has_offset) {
        /* "Today" is that zone's, which need not be this host's. */
        seconds += offset;
        r = (reading){.at = text};
        take_clock_reading(&r, gmtime_r(&seconds, &today));
    }

    struct tm normalised = r.fields;
    seconds = timegm(&normalised);
    if (!same_clock_reading(&normalised, &r.fields))
        return err_new(ERR_INVALID, "there is no such date or time of day");
    if (!has_offset)
        TRY(resolve_local(&r.fields, zone, &seconds));
    *out = (seconds - offset) * MICROS_PER_SECOND + r.micros;
    return NULL;
}

static err *parse_trimmed(char *text, instant now, instant *out)
{
    size_t length = strlen(text);
    *out = now;
    if (strcasecmp(text, "now") == 0)
        return NULL;
    if (length < 4 || strcasecmp(text + length - 4, " ago") != 0)
        return parse_absolute(text, now, out);
    text[length - 4] = '\0';
    const char *amount = text_trim(text);
    size_t article = strncasecmp(amount, "an ", 3) == 0 ? 2 : strncasecmp(amount, "a ", 2) == 0 ? 1 : 0;
    AUTO_FREE char *duration = str_format("%s%s", article ? "1" : "", amount + article);
    double seconds = 0;
    if (!*amount || !isalpha((unsigned char)amount[strlen(amount) - 1]))
        return not_a_time();
    TRY(parse_duration(duration, &seconds));
    if (seconds * 1e6 > (double)now)
        return err_new(ERR_INVALID, "that is before 1970");
    *out = now - (instant)(seconds * 1e6);
    return NULL;
}

err *parse_when(const char *text, instant now, instant *out)
{
    AUTO_FREE char *copy = str_copy(text);
    char *trimmed = text_trim(copy);
    size_t length = strlen(trimmed);
    /* Pasted from SQL, quotes and all. */
    if (length >= 2 && *trimmed == '\'' && trimmed[length - 1] == '\'') {
        trimmed[length - 1] = '\0';
        trimmed++;
    }
    return err_wrap(parse_trimmed(trimmed, now, out), "\"%s\"", text);
}

label format_when(instant when)
{
    label iso = format_instant(when);
    char *t = strchr(iso.text, 'T');
    if (t)
        *t = ' ';
    return label_of("%.*s+00", (int)strlen(iso.text) - 1, iso.text);
}
