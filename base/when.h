/* Times as people type them. */
#pragma once

#include "base/clock.h"

/*
 * Takes ISO 8601 with "T" or a space, psql's and the server log's forms, a date or a time of day alone,
 * "today" and "yesterday", "now", and "15 minutes ago". Without a zone it is local time, and is refused
 * where a clock change skips or repeats it.
 */
MUST_USE err *parse_when(const char *text, instant now, instant *out);
/* In UTC, as PostgreSQL prints and reads it: "2026-01-31 09:30:00.25+00". */
label format_when(instant when);
