/* Numbers, sizes, durations and switches as people type and read them. */
#pragma once

#include "base/err.h"

MUST_USE err *parse_number(const char *text, uint64_t *out);
/* "512MB", "1.5 GiB", "64m", "4096". Every unit is a power of 1024, as in PostgreSQL. */
MUST_USE err *parse_size(const char *text, uint64_t *bytes);
/* "90", "250ms", "5 min", "1h30m", "14d". A bare number is seconds. */
MUST_USE err *parse_duration(const char *text, double *seconds);
/*
 * "14d", "6 months", or "off" for 0. A bare number and "m" are refused, since a wrong guess would delete too
 * much. Months and years are as long as they can be.
 */
MUST_USE err *parse_period(const char *text, double *seconds);
/* true/false, on/off, yes/no, 1/0, in any case. */
MUST_USE err *parse_switch(const char *text, bool *out);

/* Short text returned by value, so that `format_size(n).text` can be an argument. */
typedef struct {
    char text[48];
} label;

label label_of(const char *format, ...) PRINTF_LIKE(1, 2);
label format_size(uint64_t bytes);
label format_duration(double seconds);
