/*
 * `key = value` lines, and the choice among the syntaxes.
 *
 * One parser reads our own files, environment files for a shell or systemd, and WAL-G's flat TOML, INI and
 * .env files. It is written out because wordexp(3) would split values at spaces and expand every "$", and
 * would so change passwords that are written without quotes.
 */
#include "cmd/settings/config_file.h"

#include <fnmatch.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "cmd/settings/setting_names.h"

#define KEY_CHARACTERS TEXT_ALPHANUMERIC "_-"

typedef struct {
    config_visitor visit;
    void *context;
    unsigned line;
    json_t *earlier; /* the values so far; NULL unless variables are replaced */
} reader;

/* Text that is pasted from a web page brings no-break spaces along. */
static size_t blanks_at(const char *text)
{
    size_t length = strspn(text, " \t");
    while (text_starts_with(text + length, NO_BREAK_SPACE))
        length += 2 + strspn(text + length + 2, " \t");
    return length;
}

err *config_file_check_bare(const char *value)
{
    static const char *const curly_quotes[] = {"\u2018", "\u2019", "\u201C", "\u201D", "\u201E"};
    for (size_t i = 0; i < COUNT_OF(curly_quotes); i++)
        if (text_starts_with(value, curly_quotes[i]))
            return err_hint(err_new(ERR_INVALID, "the value is in typographic quotes"), "use \" or '");
    return NULL;
}

/* Appends one character, or the value of the variable that starts here. Returns the bytes consumed. */
static size_t read_character(const reader *r, const char *at, buf *value)
{
    bool escaped = r->earlier && text_starts_with(at, "\\$"), braced = text_starts_with(at, "${");
    size_t length = *at == '$' ? strspn(at + 1 + braced, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") : 0;
    if (!r->earlier || length == 0) {
        buf_putc(value, at[escaped]);
        return 1 + escaped;
    }
    AUTO_FREE char *name = str_copy_n(at + 1 + braced, length);
    const char *found = getenv(name);
    found = found ? found : json_member_text(r->earlier, name);
    if (!found)
        log_warning("line %u of the settings uses a variable that is not set; a \"$\" stays as it is only in "
                    "single quotes",
                    r->line);
    buf_puts(value, found ? found : "");
    length += 1 + braced;
    return length + (at[length] == '}');
}

static err *read_bare(const reader *r, const char *at, buf *value)
{
    TRY(config_file_check_bare(at));
    for (size_t blanks = blanks_at(at); at[blanks] && !(blanks > 0 && at[blanks] == '#');
         blanks = blanks_at(at)) {
        buf_append(value, at, blanks);
        at += blanks + read_character(r, at + blanks, value);
    }
    return NULL;
}

/* In double quotes, a backslash escapes as it does in a shell, and \n and \r are the line ends. */
static const char *read_quoted(const reader *r, const char *at, buf *value)
{
    char quote = *at++;
    while (*at && *at != quote) {
        if (quote == '\'') {
            buf_putc(value, *at++);
        } else if (*at == '\\' && at[1] && strchr("\"\\$`nr", at[1])) {
            buf_append(value, at[1] == 'n' ? "\n" : at[1] == 'r' ? "\r" : at + 1, 1);
            at += 2;
        } else {
            at += read_character(r, at, value);
        }
    }
    return *at ? at + 1 : NULL;
}

static err *read_value(const reader *r, const char *at, buf *value)
{
    const char *start = at + blanks_at(at);
    if (start > at && *start == '#')
        return NULL;
    if (*start != '"' && *start != '\'')
        return read_bare(r, start, value);
    const char *rest = read_quoted(r, start, value);
    if (!rest)
        return err_new(ERR_INVALID, "a quote is not closed");
    rest += blanks_at(rest);
    return *rest && *rest != '#' ? err_new(ERR_INVALID, "there is more after the closing quote") : NULL;
}

static err *parse_line(const reader *r, char *line)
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
    TRY(read_value(r, rest + 1, &value));
    const char *written = rest + 1 + strspn(rest + 1, " \t\"");
    if (value.length == 0 && *written == '$' && setting_is_about_encryption(key))
        return err_new(ERR_INVALID, "%s is taken from a variable that is empty or not set", key);
    if (r->earlier)
        json_object_set_new(r->earlier, key, json_string_nocheck(buf_text(&value)));
    return r->visit(r->context, key, buf_text(&value), r->line);
}

bool config_key_takes_mapping(const char *key)
{
    return fnmatch("*failover[_-]storages", key, FNM_CASEFOLD) == 0 ||
           fnmatch("*statsd[_-]*tags", key, FNM_CASEFOLD) == 0;
}

static const char *skip_byte_order_mark(const char *text)
{
    return text + (text_starts_with(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0);
}

err *config_file_plain_text(const buf *text, char **out)
{
    *out = str_copy(skip_byte_order_mark(buf_text(text)));
    if (strlen(buf_text(text)) != text->length)
        return err_hint(err_new(ERR_INVALID, "it is not plain text"), "save it as UTF-8, not as UTF-16");
    return NULL;
}

static err *parse_lines(const buf *text, reader r)
{
    AUTO_FREE char *copy = NULL;
    TRY(config_file_plain_text(text, &copy));
    /* Lines may end in a carriage return alone. */
    for (char *at = copy; (at = strchr(at, '\r')); at++)
        *at = at[1] == '\n' ? '\r' : '\n';
    for (char *cursor = copy, *line; (line = text_next_line(&cursor)); r.line++)
        TRY(err_wrap(parse_line(&r, text_trim(line)), "line %u", r.line));
    return NULL;
}

err *config_file_parse(const buf *text, config_visitor visit, void *context)
{
    return parse_lines(text, (reader){visit, context, 1, NULL});
}

err *config_file_parse_dotenv(const buf *text, config_visitor visit, void *context)
{
    AUTO_JSON json_t *earlier = json_object();
    return parse_lines(text, (reader){visit, context, 1, earlier});
}

typedef err *(*config_parser)(const buf *text, config_visitor visit, void *context);

static config_parser parser_by_extension(const char *path)
{
    static const struct {
        const char *extension;
        config_parser parse;
    } syntaxes[] = {
        {".json", config_file_parse_json},     {".yaml", config_file_parse_yaml},
        {".yml", config_file_parse_yaml},      {".env", config_file_parse_dotenv},
        {".dotenv", config_file_parse_dotenv}, {".toml", config_file_parse},
    };
    const char *extension = strrchr(path_base(path), '.');
    for (size_t i = 0; extension && i < COUNT_OF(syntaxes); i++)
        if (strcasecmp(extension, syntaxes[i].extension) == 0)
            return syntaxes[i].parse;
    return NULL;
}

err *config_file_parse_any(const char *path, const buf *text, config_visitor visit, void *context)
{
    const char *start = skip_byte_order_mark(buf_text(text));
    config_parser parse = parser_by_extension(path);
    if (!parse)
        parse = start[strspn(start, " \t\r\n")] == '{' ? config_file_parse_json : config_file_parse;
    return parse(text, visit, context);
}

bool config_file_is_wal_gs(const char *path)
{
    return parser_by_extension(path) || text_starts_with(path_base(path), ".walg.");
}

void config_file_append(buf *text, const char *key, const char *value)
{
    if (text_consists_of(value, KEY_CHARACTERS "./:+=@,")) {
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
