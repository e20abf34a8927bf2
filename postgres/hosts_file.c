/*
 * A line holds host names, a certificate, a key, and optionally a list of authorities and a command. As in
 * pg_hba.conf, blanks part the fields, a comma joins words into one field, double quotes protect anything,
 * and a backslash at the end continues the line.
 */
#include "postgres/hosts_file.h"

#include <string.h>

#include "base/buf.h"

#define BLANKS " \t\r"
#define LAST_FILE_FIELD 3

static void skip_continuations(const char **at)
{
    while (**at == '\\' && (*at)[1 + strspn(*at + 1, "\r")] == '\n')
        *at = strchr(*at, '\n') + 1;
}

/* Leaves `*at` at the next field, or at the comment or the end of the line. */
static char *take_field(const char **at)
{
    AUTO_BUF buf field = {0};
    bool is_quoted = false, is_complete = false, follows_comma = false;
    for (skip_continuations(at); **at && **at != '\n' && (is_quoted || **at != '#'); skip_continuations(at)) {
        char next = **at;
        bool is_blank = !is_quoted && strchr(BLANKS, next);
        if (is_complete && !is_blank)
            break;
        ++*at;
        if (is_blank) {
            is_complete = field.length > 0 && !follows_comma;
            continue;
        }
        follows_comma = !is_quoted && next == ',';
        is_quoted ^= next == '"';
        buf_putc(&field, next);
    }
    return str_copy(buf_text(&field));
}

/* Within quotes, two quotes stand for one. */
static void unquote(char *field)
{
    bool is_quoted = false;
    char *to = field;
    for (const char *from = field; *from; from++) {
        if (*from != '"' || (is_quoted && from[1] == '"' && from++))
            *to++ = *from;
        else
            is_quoted = !is_quoted;
    }
    *to = '\0';
}

void hosts_file_list_files(const char *text, strings *files)
{
    for (const char *at = text; *at; at += strcspn(at, "\n"), at += *at == '\n') {
        for (int number = 0; *at && *at != '\n' && *at != '#'; number++) {
            AUTO_FREE char *field = take_field(&at);
            unquote(field);
            if (number > 0 && number <= LAST_FILE_FIELD && *field)
                strings_add(files, str_copy(field));
        }
    }
}
