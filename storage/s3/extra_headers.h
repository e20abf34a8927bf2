/* The headers that the user wants on every request, as for a gateway in front of the store. */
#pragma once

#include "base/err.h"
#include "base/mem.h"

/*
 * Takes a mapping of names to values, or a list of such, in JSON or plain YAML, and adds "name:value" with
 * the name in lower case. It refuses the headers that wal-c must set itself. No error quotes a value.
 */
MUST_USE err *extra_headers_parse(const char *text, strings *out);
