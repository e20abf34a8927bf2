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

json_extent json_measure(const char *text)
{
    if (*text != '{' && *text != '[')
        return (json_extent){0};
    const char *at = text;
    size_t depth = 0, values = 0;
    do {
        bool opens = *at == '{' || *at == '[';
        values += opens || *at == ',';
        depth += opens;
        depth -= *at == '}' || *at == ']';
        at = *at == '"' ? end_of_string(at) : at + 1;
    } while (depth > 0 && *at);
    return (json_extent){(size_t)(at - text), values};
}

err *json_check_extent(json_extent extent)
{
    if (extent.values <= JSON_MOST_VALUES && extent.length <= JSON_MOST_BYTES)
        return NULL;
    return err_new(ERR_CORRUPT, "the JSON is beyond the limit of %d values or %s", JSON_MOST_VALUES,
                   format_size(JSON_MOST_BYTES).text);
}

/* Where the array or object opens that the string at `key` names, if it is among `names`; else NULL. */
static const char *unwanted_value(const char *key, size_t length, const char *const *names)
{
    for (; *names; names++) {
        if (length != strlen(*names) + 2 || !text_starts_with(key + 1, *names))
            continue;
        const char *value = key + length + strspn(key + length, ": \t\r\n");
        return *value == '{' || *value == '[' ? value : NULL;
    }
    return NULL;
}

err *json_parse(const buf *text, json_t **out)
{
    return json_parse_without(text, (const char *[]){NULL}, out);
}

err *json_parse_without(const buf *text, const char *const *names, json_t **out)
{
    AUTO_BUF buf narrowed = {0};
    const char *unwanted = NULL;
    size_t depth = 0, values = 0;
    *out = NULL;
    if (strlen(buf_text(text)) != text->length)
        return err_new(ERR_CORRUPT, "not valid JSON (it holds a zero byte)");
    for (const char *at = buf_text(text); *at;) {
        if (at == unwanted) {
            buf_puts(&narrowed, "null");
            at += json_measure(at).length;
            continue;
        }
        size_t length = *at == '"' ? (size_t)(end_of_string(at) - at) : strspn(at, "0123456789+-.eE");
        length = MAX(length, 1);
        bool opens = *at == '{' || *at == '[';
        values += opens || *at == ',';
        depth += opens;
        depth -= *at == '}' || *at == ']';
        TRY(json_check_extent((json_extent){narrowed.length + length, values}));
        if (*at == '"' && depth == 1)
            unwanted = unwanted_value(at, length, names);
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
    AUTO_FREE char *text = mem_required(json_dumps(document, flags));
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
    uint64_t value = 0;
    if (json_string_length(member) < 2 || *json_string_value(member) ||
        !err_succeeded(parse_number(json_string_value(member) + 1, &value)))
        return false;
    *out = value;
    return true;
}

const char *json_member_text(const json_t *object, const char *key)
{
    const json_t *member = json_object_get(object, key);
    const char *text = json_string_value(member);
    return text && strlen(text) == json_string_length(member) ? text : NULL;
}
