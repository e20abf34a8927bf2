/* Clocks, and instants as text. */
#pragma once

#include "base/units.h"

/* Microseconds since 1970-01-01 UTC. */
typedef int64_t instant;
#define MICROS_PER_SECOND INT64_C(1000000)

instant clock_now(void);
/* Seconds on a clock that never jumps, for deadlines and rates. */
double clock_elapsed(void);

/* RFC 3339 in UTC, with as many fraction digits as it takes. */
label format_instant(instant when);
/* A strftime format, in UTC. */
label format_instant_as(instant when, const char *format);
/* RFC 3339, with "Z" or an offset. */
MUST_USE err *parse_instant(const char *text, instant *out);
