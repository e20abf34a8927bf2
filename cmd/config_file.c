#include "cmd/config_file.h"

#include <ctype.h>
#include <string.h>

#include "base/mem.h"
#include "base/text.h"

#define KEY_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
#define NO_BREAK_SPACE "\xC2\xA0"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* Text that is pasted from a web page brings no-break spaces along. */
static size_t blanks_at(const char *text)
{
    size_t length = strspn(text, " \t");
    while (text_starts_with(text + length, NO_BREAK_SPACE))
        length += 2 + strspn(text + length + 2, " \t");
    return length;
}

static err *read_bare(const char *at, buf *value)
{
    static const char *const curly_quotes[] = {"\u2018", "\u2019", "\u201C", "\u201D", "\u201E"};
    for (size_t i = 0; i < COUNT_OF(curly_quotes); i++)
        if (text_starts_with(at, curly_quotes[i]))
            return err_hint(err_new(ERR_INVALID, "the value is in typographic quotes"), "use \" or '");
    for (size_t blanks = blanks_at(at); at[blanks] && !(blanks > 0 && at[blanks] == '#');
         blanks = blanks_at(at)) {
        buf_append(value, at, blanks + 1);
        at += blanks + 1;
    }
    return NULL;
}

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

static err *read_value(const char *at, buf *value)
{
    const char *start = at + blanks_at(at);
    if (start > at && *start == '#')
        return NULL;
    if (*start != '"' && *start != '\'')
        return read_bare(start, value);
    const char *rest = read_quoted(start, value);
    if (!rest)
        return err_new(ERR_INVALID, "a quote is not closed");
    rest += blanks_at(rest);
    return *rest && *rest != '#' ? err_new(ERR_INVALID, "there is more after the closing quote") : NULL;
}

static err *parse_line(char *line, unsigned number, config_visitor visit, void *context)
{
    line += blanks_at(line);
    if (!*line || *line == '#' || *line == ';')
        return NULL;
    if (text_starts_with(line, "export") && blanks_at(line + 6) > 0)
        line += 6 + blanks_at(line + 6);
    size_t length = strspn(line, KEY_CHARACTERS);
    char *rest = line + length + blanks_at(line + length);
    if (length == 0 || (*rest != '=' && *rest != ':'))
        return err_new(ERR_INVALID, "it is not of the form key = value");
    AUTO_FREE char *key = str_copy_n(line, length);
    AUTO_BUF buf value = {0};
    TRY(read_value(rest + 1, &value));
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
