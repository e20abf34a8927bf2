#include "cmd/config_file.h"

#include <ctype.h>
#include <string.h>

#include "base/mem.h"
#include "base/text.h"

#define KEY_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* In double quotes, a backslash escapes as it does in a shell, and \n and \r are the line ends. */
static const char *read_quoted(const char *at, buf *value)
{
    char quote = *at++;
    for (; *at && *at != quote; at++) {
        bool escaped = quote == '"' && *at == '\\' && at[1] && strchr("\"\\$`nr", at[1]);
        at += escaped;
        if (escaped && isalpha((unsigned char)*at))
            buf_puts(value, *at == 'n' ? "\n" : "\r");
        else
            buf_putc(value, *at);
    }
    return *at ? at + 1 : NULL;
}

static err *read_value(char *at, buf *value)
{
    if (*at != '"' && *at != '\'') {
        for (char *hash = at; (hash = strchr(hash, '#')); hash++)
            if (isblank((unsigned char)hash[-1]))
                *hash = '\0';
        buf_puts(value, text_trim(at));
        return NULL;
    }
    const char *rest = read_quoted(at, value);
    if (!rest)
        return err_new(ERR_INVALID, "a quote is not closed");
    rest += strspn(rest, BLANKS);
    return *rest && *rest != '#' ? err_new(ERR_INVALID, "there is more after the closing quote") : NULL;
}

static err *parse_line(char *line, unsigned number, config_visitor visit, void *context)
{
    if (!*line || *line == '#' || *line == ';')
        return NULL;
    if (text_starts_with(line, "export") && isblank((unsigned char)line[6]))
        line += 6 + strspn(line + 6, BLANKS);
    size_t length = strspn(line, KEY_CHARACTERS);
    char *rest = line + length + strspn(line + length, BLANKS);
    if (length == 0 || (*rest != '=' && *rest != ':'))
        return err_new(ERR_INVALID, "it is not of the form key = value");
    AUTO_FREE char *key = str_copy_n(line, length);
    AUTO_BUF buf value = {0};
    TRY(read_value(rest + 1 + strspn(rest + 1, BLANKS), &value));
    return visit(context, key, buf_text(&value), number);
}

err *config_file_parse(const buf *text, config_visitor visit, void *context)
{
    if (strlen(buf_text(text)) != text->length)
        return err_hint(err_new(ERR_INVALID, "it is not plain text"), "save it as UTF-8, not as UTF-16");
    AUTO_FREE char *copy = str_copy(buf_text(text));
    /* Lines may end in a carriage return alone. */
    for (char *at = copy; (at = strchr(at, '\r')); at++)
        *at = at[1] == '\n' ? '\r' : '\n';
    char *cursor = copy + (text_starts_with(copy, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0);
    unsigned number = 1;
    for (char *line; (line = text_next_line(&cursor)); number++)
        TRY(err_wrap(parse_line(text_trim(line), number, visit, context), "line %u", number));
    return NULL;
}

void config_file_append(buf *text, const char *key, const char *value)
{
    if (*value && !value[strspn(value, KEY_CHARACTERS "./:+=@,")]) {
        buf_printf(text, "%s = %s\n", key, value);
        return;
    }
    buf_printf(text, "%s = \"", key);
    for (; *value; value++) {
        if (*value == '\n' || *value == '\r')
            buf_puts(text, *value == '\n' ? "\\n" : "\\r");
        else
            buf_printf(text, "%s%c", strchr("\"\\", *value) ? "\\" : "", *value);
    }
    buf_puts(text, "\"\n");
}
