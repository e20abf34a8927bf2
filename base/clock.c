#include "base/clock.h"

#include <ctype.h>
#include <string.h>
#include <time.h>

instant clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * MICROS_PER_SECOND + now.tv_nsec / 1000;
}

double clock_elapsed(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static int64_t micros_past_second(instant when)
{
    return (when % MICROS_PER_SECOND + MICROS_PER_SECOND) % MICROS_PER_SECOND;
}

label format_instant_as(instant when, const char *format)
{
    time_t seconds = when / MICROS_PER_SECOND - (when % MICROS_PER_SECOND < 0);
    struct tm utc;
    label out = {""};
    if (gmtime_r(&seconds, &utc))
        strftime(out.text, sizeof out.text, format, &utc);
    return out;
}

label format_instant(instant when)
{
    label fraction = label_of(".%06d", (int)micros_past_second(when));
    for (size_t end = strlen(fraction.text); end > 0 && strchr("0.", fraction.text[end - 1]); end--)
        fraction.text[end - 1] = '\0';
    return label_of("%s%sZ", format_instant_as(when, "%Y-%m-%dT%H:%M:%S").text, fraction.text);
}

err *parse_instant(const char *text, instant *out)
{
    struct tm fields = {0}, zone = {0};
    int64_t micros = 0;
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &fields);
    if (rest && *rest == '.') {
        int64_t weight = MICROS_PER_SECOND;
        for (rest++; isdigit((unsigned char)*rest); rest++) {
            weight /= 10;
            micros += (*rest - '0') * weight;
        }
    }
    if (rest)
        rest = strptime(rest, "%z", &zone);
    /* timegm would take February 31 for a day in March. */
    struct tm day = {.tm_year = fields.tm_year, .tm_mon = fields.tm_mon, .tm_mday = fields.tm_mday};
    timegm(&day);
    if (!rest || *rest || day.tm_mday != fields.tm_mday)
        return err_new(ERR_INVALID, "\"%s\" is not a time such as 2026-01-31T09:30:00Z", text);
    *out = (timegm(&fields) - zone.tm_gmtoff) * MICROS_PER_SECOND + micros;
    return NULL;
}
