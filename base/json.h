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

/* Three bytes of text can take 230 bytes once parsed, so the number of values is limited too. */
#define JSON_MOST_VALUES 100000
#define JSON_MOST_BYTES (16 * MIB)

/* ERR_CORRUPT if it is not JSON or is too large. The message never quotes the text, which may be secret. */
MUST_USE err *json_parse(const buf *text, json_t **out);
/* The same, with null for the members of these names, whatever their size. `names` ends with NULL. */
MUST_USE err *json_parse_without(const buf *text, const char *const *names, json_t **out);

typedef struct {
    size_t length, values;
} json_extent;
/* Of the array or object that opens at `text`, going by its brackets alone. Zeros if it is neither. */
json_extent json_measure(const char *text);
/* ERR_CORRUPT if that is too much to parse. */
MUST_USE err *json_check_extent(json_extent extent);

/* Appends the document, compact if `indent` is 0, with keys in the order they were set. */
void json_print(const json_t *document, unsigned indent, buf *out);

json_t *json_u64(uint64_t value);
/* Bytes that are not UTF-8 become U+FFFD, and NULL becomes null. */
json_t *json_text(const char *text);

/* False, leaving `out` alone, if the member is missing or no such number. */
bool json_member_u64(const json_t *object, const char *key, uint64_t *out);
/* NULL if the member is missing or no string. */
const char *json_member_text(const json_t *object, const char *key);
