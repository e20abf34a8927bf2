/*
 * JSON through jansson, plus what it lacks: unsigned 64-bit integers, which LSNs and system identifiers
 * are, and strings that need not be UTF-8. Documents with such integers must go through these functions.
 */
#pragma once

#include <jansson.h>

#include "base/buf.h"

static inline void json_release_variable(json_t **variable)
{
    json_decref(*variable);
}
#define AUTO_JSON __attribute__((cleanup(json_release_variable)))

/* ERR_CORRUPT if it is not JSON. The message never quotes the text, which may be secret. */
MUST_USE err *json_parse(const buf *text, json_t **out);
/* Appends the document, compact if `indent` is 0, with keys in the order they were set. */
void json_print(const json_t *document, unsigned indent, buf *out);

json_t *json_u64(uint64_t value);
/* Bytes that are not UTF-8 become U+FFFD, and NULL becomes null. */
json_t *json_text(const char *text);

/* False, leaving `out` alone, if the member is missing or no such number. */
bool json_member_u64(const json_t *object, const char *key, uint64_t *out);
/* NULL if the member is missing or no string. */
const char *json_member_text(const json_t *object, const char *key);
