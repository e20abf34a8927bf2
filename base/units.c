#include "base/units.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/mem.h"

typedef struct {
    const char *spellings; /* each between spaces */
    double factor;
} unit;

static const unit size_units[] = {
    {"  b byte bytes ", 1},    {" k kb kib ", 0x1p10}, {" m mb mib mi ", 0x1p20},
    {" g gb gib gi ", 0x1p30}, {" t tb tib ", 0x1p40}, {0},
};

static const unit time_units[] = {
    {"  s sec secs second seconds ", 1},
    {" ms ", 0.001},
    {" m min mins minute minutes ", 60},
    {" h hr hrs hour hours ", 3600},
    {" d day days ", 86400},
    {" w week weeks ", 604800},
    {0},
};

static const unit period_units[] = {
    {" s sec secs second seconds ", 1}, {" min mins minute minutes ", 60},
    {" h hr hrs hour hours ", 3600},    {" d day days ", 86400},
    {" w week weeks ", 604800},         {" mo mon month months ", 31 * 86400},
    {" y yr year years ", 366 * 86400}, {0},
};

err *parse_number(const char *text, uint64_t *out)
{
    char *end = NULL;
    errno = 0;
    *out = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno)
        return err_new(ERR_INVALID, "\"%s\" is not a whole number", text);
    return NULL;
}

/* Reads a decimal number and its unit, and moves `*cursor` past them. */
static bool read_quantity(const char **cursor, const unit *units, double *out)
{
    const char *at = *cursor;
    size_t digits = strspn(at, "0123456789.");
    AUTO_FREE char *number = str_copy_n(at, digits);
    char *end = NULL;
    double value = strtod(number, &end);
    if (digits == 0 || *end)
        return false;
    at += digits + strspn(at + digits, " ");

    int letters = 0;
    while (isalpha((unsigned char)at[letters]))
        letters++;
    AUTO_FREE char *spelling = str_format(" %.*s ", letters, at);
    at += letters + strspn(at + letters, " ");
    for (; units->spellings && (letters > 0 || !*at); units++) {
        if (strcasestr(units->spellings, spelling)) {
            *out = value * units->factor;
            *cursor = at;
            return true;
        }
    }
    return false;
}

err *parse_size(const char *text, uint64_t *bytes)
{
    const char *cursor = text;
    double value = 0;
    if (!read_quantity(&cursor, size_units, &value) || *cursor || value >= 0x1p63)
        return err_new(ERR_INVALID, "\"%s\" is not a size such as 256MB or 1GB", text);
    *bytes = (uint64_t)value;
    return NULL;
}

static bool read_sum(const char *text, const unit *units, double *out)
{
    *out = 0;
    do {
        double part = 0;
        if (!read_quantity(&text, units, &part) || part > 1e10)
            return false;
        *out += part;
    } while (*text);
    return true;
}

err *parse_duration(const char *text, double *seconds)
{
    if (read_sum(text, time_units, seconds))
        return NULL;
    return err_new(ERR_INVALID, "\"%s\" is not a duration such as 30s, 5min or 1h", text);
}

err *parse_period(const char *text, double *seconds)
{
    *seconds = 0;
    if (strcasecmp(text, "off") == 0 ||
        (read_sum(text, period_units, seconds) && *seconds > 0 && *seconds < 1e11))
        return NULL;
    return err_new(ERR_INVALID, "\"%s\" is not a period such as 36h, 14d, 8w, 6mo or 1y, or off", text);
}

err *parse_switch(const char *text, bool *out)
{
    static const char *const words[] = {"false", "true", "off", "on", "no", "yes", "0", "1", "f", "t"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *out = i % 2;
            return NULL;
        }
    }
    return err_new(ERR_INVALID, "\"%s\" is neither true nor false", text);
}

label label_of(const char *format, ...)
{
    label out;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out.text, sizeof out.text, format, arguments);
    va_end(arguments);
    return out;
}

label format_size(uint64_t bytes)
{
    static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    double value = (double)bytes;
    size_t scale = 0;
    for (; value >= 1024 && scale + 1 < COUNT_OF(names); scale++)
        value /= 1024;
    return label_of("%.*f %s", scale == 0 || value >= 100 ? 0 : 1, value, names[scale]);
}

label format_duration(double seconds)
{
    unsigned long long whole = (unsigned long long)CLAMP(seconds + 0.5, 0, 1e15);
    if (seconds < 10)
        return label_of("%.1f s", MAX(seconds, 0));
    if (whole < 120)
        return label_of("%llu s", whole);
    if (whole < 3600)
        return label_of("%llu min %llu s", whole / 60, whole % 60);
    if (whole < 172800)
        return label_of("%llu h %llu min", whole / 3600, whole / 60 % 60);
    return label_of("%llu days", whole / 86400);
}
