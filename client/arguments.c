#include "client/arguments.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define USUAL_TIMEOUT 60
#define USUAL_CONNECTION_TIMEOUT 5
#define LONGEST_TIMEOUT 1e6

/* Go's durations, such as "1m30s", and wal-c's "5min" and bare seconds. */
static bool parse_duration(const char *text, double *seconds)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"ns", 1e-9}, {"us", 1e-6}, {"ms", 1e-3}, {"s", 1},
                 {"min", 60},  {"m", 60},    {"h", 3600},  {"", 1}};
    for (*seconds = 0; text && *text;) {
        char *end;
        double number = strtod(text, &end);
        size_t unit = 0;
        if (end == text || !strchr("0123456789.", *text))
            return false;
        while (strncmp(end, units[unit].name, strlen(units[unit].name)) != 0)
            unit++;
        *seconds += number * units[unit].seconds;
        text = end + strlen(units[unit].name);
    }
    if (*seconds > LONGEST_TIMEOUT)
        *seconds = LONGEST_TIMEOUT;
    return *seconds > 0;
}

/* If `**at` is this flag, with one dash or two, moves `*at` to its last word. `*value` may be NULL then. */
static bool take_flag(char ***at, const char *flag, const char **value)
{
    const char *word = **at;
    size_t dashes = strspn(word, "-"), length = strlen(flag);
    if (dashes < 1 || dashes > 2 || strncmp(word + dashes, flag, length) != 0)
        return false;
    const char *rest = word + dashes + length;
    if (*rest && *rest != '=')
        return false;
    *value = *rest ? rest + 1 : (*at)[1] ? *++*at : NULL;
    return true;
}

static const char *parse_options(char **at, arguments *out)
{
    const char **passed = out->passed_on, *value = NULL;
    for (; *at; at++) {
        double *duration = take_flag(&at, "timeout", &value)              ? &out->timeout
                           : take_flag(&at, "connection-timeout", &value) ? &out->connection_timeout
                                                                          : NULL;
        if (duration && !parse_duration(value, duration))
            return "a timeout takes a duration above 0, such as 30s or 1m30s";
        if (duration)
            continue;
        char **first = at;
        out->needs_wal_c |= !take_flag(&at, "config", &value);
        while (first <= at)
            *passed++ = *first++;
    }
    *passed = NULL;
    return NULL;
}

const char *arguments_parse(int argc, char **argv, arguments *out)
{
    out->timeout = USUAL_TIMEOUT;
    out->connection_timeout = USUAL_CONNECTION_TIMEOUT;
    out->pushes = argc > 2 && (strcasecmp(argv[2], "wal-push") == 0 || strcasecmp(argv[1], "wal-push") == 0);
    if (argc < 3 || strcasecmp(argv[2], out->pushes ? "wal-push" : "wal-fetch") != 0)
        return "the socket comes first, and then wal-push or wal-fetch";
    int count = out->pushes ? 4 : 5;
    for (int i = 3; i < count; i++)
        if (i >= argc || !*argv[i] || *argv[i] == '-')
            return out->pushes ? "wal-push takes the file's name"
                               : "wal-fetch takes a name and a destination";
    out->socket = argv[1];
    out->name = argv[3];
    out->destination = out->pushes ? NULL : argv[4];
    return parse_options(argv + count, out);
}
