#include "base/json.h"

#include <inttypes.h>
#include <string.h>

#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"

/*
 * Inside jansson, an integer above INT64_MAX is a string: a NUL and then the digits. No string made by
 * `json_text` can look like that.
 */
#define WIDE_OPENING "\"\\u0000"

static const char *end_of_string(const char *opening)
{
    const char *at = opening + 1;
    while (*at && *at != '"')
        at += at[0] == '\\' && at[1] ? 2 : 1;
    return *at ? at + 1 : at;
}

static bool is_wide(const char *token, size_t length)
{
    return strspn(token, "0123456789") == length &&
           (length > 19 || (length == 19 && strncmp(token, "9223372036854775807", length) > 0));
}

err *json_parse(const buf *text, json_t **out)
{
    AUTO_BUF buf narrowed = {0};
    *out = NULL;
    if (strlen(buf_text(text)) != text->length)
        return err_new(ERR_CORRUPT, "not valid JSON (it holds a zero byte)");
    for (const char *at = buf_text(text); *at;) {
        size_t length = *at == '"' ? (size_t)(end_of_string(at) - at) : strspn(at, "0123456789+-.eE");
        length = MAX(length, 1);
        if (is_wide(at, length))
            buf_printf(&narrowed, WIDE_OPENING "%.*s\"", (int)length, at);
        else
            buf_append(&narrowed, at, length);
        at += length;
    }
    json_error_t problem;
    *out = json_loads(buf_text(&narrowed), JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);
    return *out ? NULL : err_new(ERR_CORRUPT, "not valid JSON (line %d)", problem.line);
}

void json_print(const json_t *document, unsigned indent, buf *out)
{
    size_t flags = JSON_ENCODE_ANY | JSON_REAL_PRECISION(15) | (indent ? JSON_INDENT(indent) : JSON_COMPACT);
    AUTO_FREE char *text = json_dumps(document, flags);
    if (!text)
        abort();
    size_t opening = strlen(WIDE_OPENING);
    for (const char *at = text; *at;) {
        size_t length = *at == '"' ? (size_t)(end_of_string(at) - at) : strcspn(at, "\"");
        if (text_starts_with(at, WIDE_OPENING) && is_wide(at + opening, length - opening - 1))
            buf_append(out, at + opening, length - opening - 1);
        else
            buf_append(out, at, length);
        at += length;
    }
}

json_t *json_u64(uint64_t value)
{
    if (value <= INT64_MAX)
        return json_integer((json_int_t)value);
    label wide = label_of("_%" PRIu64, value);
    size_t length = strlen(wide.text);
    wide.text[0] = '\0';
    return json_stringn(wide.text, length);
}

json_t *json_text(const char *text)
{
    if (!text)
        return json_null();
    AUTO_FREE char *valid = text_as_utf8(text);
    return json_string(valid);
}

bool json_member_u64(const json_t *object, const char *key, uint64_t *out)
{
    const json_t *member = json_object_get(object, key);
    if (json_is_integer(member) && json_integer_value(member) >= 0) {
        *out = (uint64_t)json_integer_value(member);
        return true;
    }
    if (json_string_length(member) < 2 || *json_string_value(member))
        return false;
    uint64_t value = 0;
    err *e = parse_number(json_string_value(member) + 1, &value);
    if (!e)
        *out = value;
    err_free(e);
    return !e;
}

const char *json_member_text(const json_t *object, const char *key)
{
    const json_t *member = json_object_get(object, key);
    const char *text = json_string_value(member);
    return text && strlen(text) == json_string_length(member) ? text : NULL;
}
