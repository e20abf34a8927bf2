/*
 * Settings files in JSON.
 *
 * jansson is strict, but people add comments and trailing commas, and paste no-break spaces. If it refuses a
 * file, those are overwritten with spaces and it tries again, so that its line numbers still fit the file.
 */
#include <regex.h>
#include <string.h>

#include "base/json.h"
#include "base/mem.h"
#include "base/text.h"
#include "cmd/settings/config_file.h"

#define STRING "\"([^\"\\]|\\\\.)*\""
#define COMMENT "(#|//)[^\r\n]*|/\\*([^*]|\\*+[^*/])*\\*+/"
#define TRAILING_COMMA ",[ \t\r\n]*[]}]"

/*
 * Blanks each match, except for the characters in `kept`. `pattern` also matches strings, to pass over them.
 */
static void blank_out(char *text, const char *pattern, const char *kept)
{
    regex_t compiled;
    if (regcomp(&compiled, pattern, REG_EXTENDED) != 0)
        return;
    for (regmatch_t match; regexec(&compiled, text, 1, &match, 0) == 0; text += match.rm_eo)
        for (regoff_t at = match.rm_so; text[match.rm_so] != '"' && at < match.rm_eo; at++)
            text[at] = strchr(kept, text[at]) ? text[at] : ' ';
    regfree(&compiled);
}

static err *visit_member(const char *key, const json_t *value, config_visitor visit, void *context)
{
    AUTO_BUF buf text = {0};
    if ((json_is_object(value) && !config_key_takes_mapping(key)) || json_is_array(value))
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
    json_error_t problem;
    AUTO_JSON json_t *document = json_loads(copy, 0, &problem);
    if (!document) {
        blank_out(copy, STRING "|" COMMENT "|" NO_BREAK_SPACE, "\n");
        blank_out(copy, STRING "|" TRAILING_COMMA, "\t\r\n]}");
        if (!copy[strspn(copy, " \t\r\n")])
            return NULL;
        document = json_loads(copy, 0, &problem);
    }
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
