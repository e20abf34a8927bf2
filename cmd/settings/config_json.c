/* Configuration files in JSON. */
#include <string.h>

#include "base/json.h"
#include "base/mem.h"
#include "base/text.h"
#include "cmd/settings/config_file.h"

#define WHITE_SPACE " \t\r\n"

static size_t string_length(const char *opening)
{
    const char *at = opening + 1;
    while (*at && *at != '"')
        at += at[0] == '\\' && at[1] ? 2 : 1;
    return (size_t)(at - opening) + (*at != '\0');
}

/* Of a comment or a no-break space; 0 if neither starts here. */
static size_t filler_length(const char *at)
{
    const char *end = text_starts_with(at, "/*") ? strstr(at + 2, "*/") : NULL;
    if (end)
        return (size_t)(end + 2 - at);
    if (*at == '#' || text_starts_with(at, "//"))
        return strcspn(at, "\r\n");
    return text_starts_with(at, "\u00A0") ? 2 : 0;
}

/* Blanks what people add to JSON, and keeps the lines where they are. */
static void make_strict(char *text)
{
    char *comma = NULL;
    for (char *at = text; *at;) {
        for (size_t i = 0, length = filler_length(at); i < length; i++)
            at[i] = at[i] == '\n' ? '\n' : ' ';
        if (comma && (*at == '}' || *at == ']'))
            *comma = ' ';
        if (!strchr(WHITE_SPACE, *at))
            comma = *at == ',' ? at : NULL;
        at += *at == '"' ? string_length(at) : 1;
    }
}

static err *visit_member(const char *key, const json_t *value, config_visitor visit, void *context)
{
    AUTO_BUF buf text = {0};
    if (json_is_object(value) || json_is_array(value))
        return visit(context, key, NULL, 0);
    if (json_is_string(value))
        buf_puts(&text, json_string_value(value));
    else if (json_is_real(value))
        buf_printf(&text, "%.15g", json_real_value(value));
    else if (!json_is_null(value))
        json_print(value, 0, &text);
    return visit(context, key, buf_text(&text), 0);
}

err *config_file_parse_json(const buf *text, config_visitor visit, void *context)
{
    AUTO_FREE char *copy = NULL;
    TRY(config_file_plain_text(text, &copy));
    make_strict(copy);
    if (!copy[strspn(copy, WHITE_SPACE)])
        return NULL;
    json_error_t problem;
    AUTO_JSON json_t *document = json_loads(copy, 0, &problem);
    if (!document)
        return err_new(ERR_INVALID, "line %d, column %d: it is not valid JSON", problem.line, problem.column);
    if (!json_is_object(document))
        return err_new(ERR_INVALID, "it is a list, not an object of settings");
    const char *key;
    json_t *value;
    json_object_foreach (document, key, value)
        TRY(visit_member(key, value, visit, context));
    return NULL;
}
