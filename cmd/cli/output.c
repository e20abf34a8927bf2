#include "cmd/cli/output.h"

#include <limits.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/text.h"

int output_columns(FILE *out)
{
    struct winsize window = {0};
    return ioctl(fileno(out), TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : INT_MAX;
}

void say(const char *format, ...)
{
    AUTO_FREE char *text = STR_OF_ARGUMENTS(format);
    AUTO_FREE char *safe = strchr(format, '\n') ? text_printable(text) : text_one_message(text);
    puts(safe);
    fflush(stdout);
}

void say_json(json_t *document, unsigned indent)
{
    AUTO_BUF buf text = {0};
    json_print(document, indent, &text);
    json_decref(document);
    /* JSON need not escape the control characters from 0x7F to 0x9F, but a terminal obeys them. */
    for (const unsigned char *at = (const unsigned char *)buf_text(&text); *at; at++) {
        if (*at == 0x7F || (*at == 0xC2 && at[1] < 0xA0))
            printf("\\u%04x", *at == 0x7F ? *at : *++at);
        else
            putchar(*at);
    }
    putchar('\n');
}

json_t *json_lsn(lsn position)
{
    return json_string(format_lsn(position).text);
}

json_t *json_time(instant when)
{
    return when ? json_string(format_instant(when).text) : json_null();
}

json_t *json_branch(const branch_record *branch)
{
    return json_pack("{ss so sI so so so}", "name", branch->name, "parent", json_text(branch->parent),
                     "timeline", (json_int_t)history_timeline(&branch->inherited), "fork_lsn",
                     json_lsn(branch_fork(branch)), "backup_name", json_text(branch->backup), "created",
                     json_time(branch->created));
}

json_t *json_listed_backup(const listed_backup *backup)
{
    json_t *row = json_pack("{so ss ss ss}", "backup_name", json_text(backup->name), "time",
                            format_instant(backup->modified).text, "wal_file_name",
                            backup_name_segment(backup->name).text, "storage_name",
                            backup->storage ? backup->storage : "default");
    if (backup->metadata)
        json_object_update_missing(row, backup->metadata);
    return row;
}

json_t *json_strings(const strings *list)
{
    json_t *array = json_array();
    VEC_EACH (item, list)
        json_array_append_new(array, json_text(*item));
    return array;
}

void table_add(table *t, const char *format, ...)
{
    AUTO_FREE char *text = STR_OF_ARGUMENTS(format);
    strings_add(&t->cells, text_one_line(text));
}

static int characters_in(const char *text)
{
    int count = 0;
    for (; *text; text++)
        count += (*text & 0xC0) != 0x80;
    return count;
}

static int *column_widths(const table *t)
{
    int *widths = mem_zeroed(t->columns, sizeof(int));
    for (size_t i = 0; i < t->cells.count; i++)
        widths[i % t->columns] = MAX(widths[i % t->columns], characters_in(t->cells.items[i]));
    return widths;
}

void table_say(table *t)
{
    AUTO_FREE int *widths = column_widths(t);
    for (size_t row = 0; row < t->cells.count; row += t->columns) {
        AUTO_BUF buf line = {0};
        for (size_t column = 0; column < t->columns; column++) {
            const char *cell = t->cells.items[row + column];
            buf_printf(&line, "%s%*s", cell,
                       column + 1 < t->columns ? widths[column] - characters_in(cell) + 1 : 0, "");
        }
        say("%s", buf_text(&line));
    }
    strings_free(&t->cells);
}

void table_say_boxed(table *t)
{
    AUTO_FREE int *widths = column_widths(t);
    AUTO_BUF buf rule = {0};
    for (size_t column = 0; column < t->columns; column++) {
        buf_putc(&rule, '+');
        memset(buf_extend(&rule, (size_t)widths[column] + 2), '-', (size_t)widths[column] + 2);
    }
    for (size_t row = 0; row < t->cells.count; row += t->columns) {
        AUTO_BUF buf line = {0};
        if (row <= t->columns)
            say("%s+", buf_text(&rule));
        for (size_t column = 0; column < t->columns; column++) {
            const char *cell = t->cells.items[row + column];
            int padding = widths[column] - characters_in(cell);
            bool right = column == 0 || (t->to_the_right >> column & 1);
            buf_printf(&line, "| %*s%s%*s ", right ? padding : 0, "", cell, right ? 0 : padding, "");
        }
        say("%s|", buf_text(&line));
    }
    if (t->cells.count == t->columns)
        say("%s+", buf_text(&rule));
    say("%s+", buf_text(&rule));
    strings_free(&t->cells);
}
