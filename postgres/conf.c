#include "postgres/conf.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

/* The server's own limit. */
#define MAX_INCLUDE_DEPTH 10
/* Includes multiply, so a few small files could otherwise fill any time and memory. */
#define MOST_INCLUDED_FILES 100000
#define MOST_FLATTENED (64 * MIB)
/* The server has about 400. Each is looked for among all before it. */
#define MOST_SETTINGS 5000
#define BLANKS " \t\r"
#define NAME_ENDS BLANKS "\n,#"

const char *const conf_location_settings[] = {
    "data_directory",       "hba_file", "ident_file", "hosts_file", "external_pid_file",
    "stats_temp_directory", NULL};

/* clang-format off */
const char *const conf_recovery_settings[] = {
    "recovery_target", "recovery_target_lsn", "recovery_target_name", "recovery_target_time",
    "recovery_target_xid", "recovery_target_inclusive", "recovery_target_action", "recovery_target_timeline",
    "restore_command", "recovery_end_command", "archive_cleanup_command", "recovery_min_apply_delay",
    "primary_conninfo", "primary_slot_name", "promote_trigger_file", "ignore_invalid_pages", NULL};
/* clang-format on */

/* Where the line's value starts, if it sets `name`; otherwise NULL. */
static const char *value_of(const char *line, const char *name)
{
    line += strspn(line, BLANKS);
    size_t length = strlen(name);
    if (strncasecmp(line, name, length) != 0 || !line[length] || !strchr(BLANKS "='", line[length]))
        return NULL;
    line += length + strspn(line + length, BLANKS);
    return *line == '=' ? line + 1 + strspn(line + 1, BLANKS) : line;
}

/* Decodes what follows a backslash, and leaves `*at` on its last character. */
static char unescape(const char **at)
{
    static const char letters[] = "bfnrt", meanings[] = "\b\f\n\r\t";
    size_t digits = MIN(strspn(*at, "01234567"), 3);
    if (digits == 0)
        return strchr(letters, **at) ? meanings[strchr(letters, **at) - letters] : **at;
    AUTO_FREE char *octal = str_copy_n(*at, digits);
    *at += digits - 1;
    return (char)strtol(octal, NULL, 8);
}

static char *unquote(const char *at)
{
    char quote = *at;
    if (quote != '\'' && quote != '"')
        return str_copy_n(at, strcspn(at, BLANKS "#\n"));
    buf value = {0};
    for (at++; *at && *at != '\n' && (*at != quote || at[1] == quote); at++) {
        bool escaped = quote == '\'' && *at == '\\' && at[1];
        if (escaped || *at == quote)
            at++;
        buf_putc(&value, escaped ? unescape(&at) : *at);
    }
    return buf_take(&value);
}

static const char *next_line(const char *line)
{
    line += strcspn(line, "\n");
    return *line ? line + 1 : line;
}

static err *read_local(void *unused, const char *path, buf *content)
{
    (void)unused;
    struct stat status;
    /* A pipe or a terminal would be waited for. */
    bool is_stream = stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
    return is_stream ? NULL : file_read_all(path, content);
}

static err *list_local(void *unused, const char *directory, strings *files)
{
    (void)unused;
    AUTO_STRINGS strings names = {0};
    TRY(dir_list(directory, &names));
    VEC_EACH (name, &names) {
        AUTO_FREE char *path = path_join(directory, *name);
        struct stat status;
        if (stat(path, &status) != 0 || !S_ISDIR(status.st_mode))
            strings_add(files, str_copy(*name));
    }
    return NULL;
}

const conf_reader conf_local_files = {read_local, list_local, .reaches_this_host = true};

typedef struct {
    const conf_reader *from;
    buf *out;
    strings *sources;
    size_t *files;
} flattening;

static err *flatten(const flattening *f, const char *path, bool optional, int depth);

/* A missing file is the one failure that leaves the rest usable, so it must not hide another. */
static err *gravest(err *first, err *second)
{
    return err_is(first, ERR_NOT_FOUND) && !err_is(second, ERR_NOT_FOUND) ? err_first(second, first)
                                                                          : err_first(first, second);
}

static bool can_go_on(const err *e)
{
    return !e || err_is(e, ERR_NOT_FOUND);
}

static err *flatten_directory(const flattening *f, const char *path, int depth)
{
    AUTO_STRINGS strings names = {0};
    if (f->sources)
        strings_add(f->sources, str_copy(path));
    err *e = f->from->list(f->from->context, path, &names);
    VEC_EACH (name, &names) {
        AUTO_FREE char *file = path_join(path, *name);
        if (can_go_on(e) && **name != '.' && text_ends_with(*name, ".conf"))
            e = gravest(e, flatten(f, file, false, depth));
    }
    return e;
}

static err *flatten_line(const flattening *f, const char *path, const char *line, int depth)
{
    const char *required = value_of(line, "include"), *optional = value_of(line, "include_if_exists"),
               *directory = value_of(line, "include_dir");
    const char *argument = required ? required : optional ? optional : directory;
    buf_printf(f->out, "%s%s\n", argument ? "# " : "", line);
    if (!argument)
        return NULL;
    AUTO_FREE char *name = unquote(argument);
    AUTO_FREE char *here = path_parent(path);
    AUTO_FREE char *target = *name == '/' ? str_copy(name) : path_join(here, name);
    return directory ? flatten_directory(f, target, depth + 1) : flatten(f, target, optional, depth + 1);
}

static err *flatten(const flattening *f, const char *path, bool optional, int depth)
{
    if (depth > MAX_INCLUDE_DEPTH)
        return err_new(ERR_INVALID, "\"%s\" is included more than %d levels deep", path, MAX_INCLUDE_DEPTH);
    if (++*f->files > MOST_INCLUDED_FILES || f->out->length > MOST_FLATTENED)
        return err_new(ERR_INVALID, "\"%s\" takes the configuration past 100,000 files or 64 MiB", path);
    AUTO_BUF buf text = {0};
    err *e = f->from->read(f->from->context, path, &text);
    if (e && optional && f->from->reaches_this_host && !err_is(e, ERR_CANCELLED) && !file_exists(path))
        e = err_as(ERR_NOT_FOUND, e); /* such as behind a directory that we may not enter */
    if (e)
        return optional ? err_ignore(ERR_NOT_FOUND, e) : e;
    if (f->sources)
        strings_add(f->sources, str_copy(path));
    for (char *cursor = text.data, *line; can_go_on(e) && (line = text_next_line(&cursor));)
        e = gravest(e, flatten_line(f, path, line, depth));
    return e;
}

err *conf_flatten_from(const conf_reader *from, const char *path, buf *out, strings *sources)
{
    return flatten(&(flattening){from, out, sources, &(size_t){0}}, path, false, 0);
}

err *conf_flatten(const char *path, buf *out, strings *sources)
{
    return conf_flatten_from(&conf_local_files, path, out, sources);
}

/* A comment, a name with whatever it quotes, or one separator. */
static size_t token_length(const char *at)
{
    if (*at == '#')
        return strcspn(at, "\n");
    size_t length = 0;
    for (bool quoted = false; at[length] && !strchr(quoted ? "\n" : NAME_ENDS, at[length]); length++)
        quoted ^= at[length] == '"';
    return MAX(length, 1);
}

static bool is_name_list(const char *token, size_t length)
{
    return *token == '@' && length > 1;
}

static err *read_name_list(const conf_reader *from, const char *directory, const char *token, size_t length,
                           int depth, strings *names)
{
    AUTO_FREE char *name = str_copy_n(token + 1, length - 1);
    AUTO_FREE char *path = *name == '/' ? str_copy(name) : path_join(directory, name);
    AUTO_FREE char *here = path_parent(path);
    AUTO_BUF buf text = {0};
    if (depth > MAX_INCLUDE_DEPTH)
        return err_new(ERR_INVALID, "\"%s\" is included more than %d levels deep", path, MAX_INCLUDE_DEPTH);
    TRY(from->read(from->context, path, &text));
    for (const char *at = buf_text(&text); *at; at += token_length(at)) {
        if (is_name_list(at, token_length(at)))
            TRY(read_name_list(from, here, at, token_length(at), depth + 1, names));
        else if (!strchr(NAME_ENDS, *at))
            strings_add(names, str_copy_n(at, token_length(at)));
    }
    return NULL;
}

err *conf_inline_name_lists(const conf_reader *from, buf *text, const char *directory)
{
    buf edited = {0};
    err *e = NULL;
    for (const char *at = buf_text(text); *at; at += token_length(at)) {
        AUTO_STRINGS strings names = {0};
        err *failure = is_name_list(at, token_length(at))
                           ? read_name_list(from, directory, at, token_length(at), 1, &names)
                           : NULL;
        AUTO_FREE char *list =
            failure || names.count == 0 ? str_copy_n(at, token_length(at)) : strings_join(&names, ",");
        buf_puts(&edited, list);
        e = err_first(e, failure);
    }
    buf_free(text);
    *text = edited;
    return e;
}

char *conf_value(const buf *text, const char *name)
{
    const char *last = NULL;
    for (const char *line = buf_text(text); *line; line = next_line(line)) {
        const char *value = value_of(line, name);
        last = value ? value : last;
    }
    return last ? unquote(last) : NULL;
}

size_t conf_name_length(const char *text)
{
    const unsigned char *at = (const unsigned char *)text;
    if (isdigit(*at) || *at == '.')
        return 0;
    while (isalnum(*at) || *at == '_' || *at == '.' || *at >= 0x80)
        at++;
    return (size_t)((const char *)at - text);
}

const conf_setting *conf_settings_find(const conf_settings *settings, const char *name)
{
    VEC_EACH (setting, settings)
        if (strcasecmp(setting->name, name) == 0)
            return setting;
    return NULL;
}

void conf_settings_put(conf_settings *settings, const char *name, const char *value)
{
    conf_setting *known = (conf_setting *)conf_settings_find(settings, name);
    if (known)
        str_replace(&known->value, str_copy(value));
    else
        VEC_PUSH(settings, (conf_setting){str_copy(name), str_copy(value)});
}

void conf_parse(const buf *text, conf_settings *out)
{
    for (const char *line = buf_text(text); *line && out->count < MOST_SETTINGS; line = next_line(line)) {
        const char *start = line + strspn(line, BLANKS);
        AUTO_FREE char *name = str_copy_n(start, conf_name_length(start));
        const char *quoted = *name ? value_of(line, name) : NULL;
        AUTO_FREE char *value = quoted ? unquote(quoted) : NULL;
        if (value)
            conf_settings_put(out, name, value);
    }
}

void conf_settings_free(conf_settings *settings)
{
    VEC_EACH (setting, settings) {
        free(setting->name);
        free(setting->value);
    }
    VEC_FREE(settings);
}

bool conf_comment_out(buf *text, const char *const *names)
{
    buf edited = {0};
    for (const char *line = buf_text(text); *line; line = next_line(line)) {
        for (const char *const *name = names; *name; name++)
            if (value_of(line, *name))
                buf_puts(&edited, "# disabled by wal-c: ");
        buf_append(&edited, line, (size_t)(next_line(line) - line));
    }
    bool changed = edited.length != text->length;
    buf_free(text);
    *text = edited;
    return changed;
}

void conf_remove(buf *text, const char *name)
{
    buf edited = {0};
    for (const char *line = buf_text(text); *line; line = next_line(line))
        if (!value_of(line, name))
            buf_append(&edited, line, (size_t)(next_line(line) - line));
    buf_free(text);
    *text = edited;
}

void conf_append(buf *text, const char *name, const char *value)
{
    if (text->length > 0 && text->data[text->length - 1] != '\n')
        buf_putc(text, '\n');
    buf_printf(text, "%s = '", name);
    for (; *value; value++) {
        if (iscntrl((unsigned char)*value))
            buf_printf(text, "\\%03o", (unsigned char)*value);
        else if (*value == '\'' || *value == '\\')
            buf_printf(text, "%c%c", *value, *value);
        else
            buf_putc(text, *value);
    }
    buf_puts(text, "'\n");
}

char *conf_command_word(const char *text)
{
    AUTO_FREE char *quoted = text_shell_word(text);
    buf word = {0};
    for (const char *at = quoted; *at; at++) {
        if (*at == '%')
            buf_putc(&word, '%');
        buf_putc(&word, *at);
    }
    return buf_take(&word);
}
