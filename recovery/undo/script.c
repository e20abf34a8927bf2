/*
 * The frame of an undo script. The tools that it defines are in sql/, and they do all the checking where the
 * script runs, since only there can later work be seen.
 *
 * Names and values come from the database and may hold anything. They reach the script as COPY data, as
 * quoted names or as literals, and in comments only without their line breaks.
 */
#include "recovery/undo/script.h"

#include "base/text.h"
#include "base/when.h"
#include "postgres/session_copy.h"

extern const char undo_common_sql[], undo_rows_sql[], undo_schema_sql[];

#define ASK_IDENTITY "SELECT system_identifier, current_setting('server_encoding') FROM pg_control_system()"
#define FROM_HEX "SELECT convert_from(decode($1, 'hex'), getdatabaseencoding())"

void script_add(script *s, const char *format, ...)
{
    AUTO_FREE char *text = STR_OF_ARGUMENTS(format);
    buf_puts(&s->body.pending, text);
}

err *script_add_rows(script *s, const copy *from, const char *query, uint64_t *count)
{
    AUTO_FREE char *statement = str_format("COPY (%s) TO STDOUT", query);
    TRY(session_copy_out(from->session, statement, spill_sink(&s->body), count));
    script_add(s, "\\.\n");
    return NULL;
}

static void add_line(strings *lines, char *owned)
{
    strings_add(lines, text_one_line(owned));
    free(owned);
}

void script_moves_rows(script *s, const char *format, ...)
{
    strings *lines = &s->summary->undone;
    add_line(lines, STR_OF_ARGUMENTS(format));
    char *added = *VEC_LAST(lines), **place = lines->items + s->lines_on_rows++;
    memmove(place + 1, place, (lines->count - s->lines_on_rows) * sizeof *place);
    *place = added;
}

void script_does(script *s, const char *format, ...)
{
    add_line(&s->summary->undone, STR_OF_ARGUMENTS(format));
}

void script_cannot(script *s, const char *format, ...)
{
    add_line(&s->summary->not_undone, STR_OF_ARGUMENTS(format));
}

void script_notes(script *s, const char *format, ...)
{
    add_line(&s->summary->notes, STR_OF_ARGUMENTS(format));
}

static char *quote(const char *prefix, char mark, const char *doubled, const char *text)
{
    buf out = {0};
    buf_printf(&out, "%s%c", prefix, mark);
    for (; *text; text++) {
        if (strchr(doubled, *text))
            buf_putc(&out, *text);
        buf_putc(&out, *text);
    }
    buf_putc(&out, mark);
    return buf_take(&out);
}

char *sql_literal(const char *text)
{
    return quote(strchr(text, '\\') ? "E" : "", '\'', "'\\", text);
}

char *sql_identifier(const char *text)
{
    return quote("", '"', "\"", text);
}

static void add_section(buf *out, const char *heading, const strings *lines)
{
    if (lines->count > 0)
        buf_printf(out, "--\n-- %s\n", heading);
    VEC_EACH (line, lines)
        buf_printf(out, "--   %s\n", *line);
}

static void add_summary(const undo_summary *summary, bool skips_conflicts, buf *out)
{
    AUTO_FREE char *database = text_one_line(summary->database);
    buf_printf(out, "-- Undoes transaction %u, which committed at %s in database %s.\n", summary->xid,
               format_when(summary->time).text, database);
    add_section(
        out, "It CANNOT undo the following, and so runs only with psql -v partial=on:", &summary->not_undone);
    add_section(out, "It does this:", &summary->undone);
    add_section(out, "Note:", &summary->notes);
    buf_printf(out,
               "--\n-- Run it with psql -f, as a superuser. It is one transaction, and no trigger fires.\n"
               "-- Where later work is in the way, it %s.\n\n",
               skips_conflicts ? "names those rows and leaves them as they are"
                               : "names the rows and changes nothing, unless run with -v skip_conflicts=on");
}

/* The user's variable is only read, since it would outlast the script and decide for the next one. */
static void add_variable(buf *out, const char *name, bool value)
{
    buf_printf(out, "\\set undo_%s %s\n", name, value ? "on" : "off");
    buf_printf(out, "\\if :{?%s} \\set undo_%s :%s \\\\ \\endif\n", name, name, name);
}

static void convert_lines(const copy *any, strings *lines)
{
    VEC_EACH (line, lines) {
        AUTO_BUF buf hex = {0};
        char *converted = NULL;
        text_append_hex(&hex, *line, strlen(*line));
        if (err_succeeded(session_value(any->session, FROM_HEX, buf_text(&hex), &converted)) && converted)
            str_replace(line, converted);
    }
}

/* Names come in the database's encoding, which the script needs. The terminal and JSON need UTF-8. */
static void convert_summary(const copy *any, undo_summary *summary)
{
    if (!err_succeeded(session_query(any->session, "SET client_encoding = 'UTF8'", NULL, NULL)))
        return;
    convert_lines(any, &summary->undone);
    convert_lines(any, &summary->not_undone);
    convert_lines(any, &summary->notes);
}

err *script_finish(const script *s, const copy *any, bool skips_conflicts, sink out)
{
    AUTO_BUF buf head = {0};
    AUTO_ROWS PGresult *identity = NULL;
    AUTO_FREE char *database = sql_literal(any->database);
    TRY(session_query(any->session, ASK_IDENTITY, NULL, &identity));
    add_summary(s->summary, skips_conflicts, &head);
    buf_puts(&head, "\\set ON_ERROR_STOP on\n\\set ON_ERROR_ROLLBACK off\n");
    buf_printf(&head, "\\set QUIET on\n\\set SHOW_CONTEXT never\n\\set undo_xid %u\n", s->summary->xid);
    add_variable(&head, "skip_conflicts", skips_conflicts);
    add_variable(&head, "equal_rows", false);
    add_variable(&head, "partial", false);
    buf_printf(&head, "SET client_encoding = '%s';\nBEGIN ISOLATION LEVEL READ COMMITTED;\n",
               PQgetvalue(identity, 0, 1));
    TRY(copy_text_settings(any, &head));
    buf_printf(&head, "\n%s%s%s\n-- The changes\nCALL pg_temp.undo_check_server(%s, %s, %s);\n",
               undo_common_sql, s->changes_rows ? undo_rows_sql : "",
               s->changes_schema ? undo_schema_sql : "", PQgetvalue(identity, 0, 0), database,
               s->summary->not_undone.count ? ":'undo_partial'" : "true");
    TRY(sink_write(out, head.data, head.length));
    TRY(spill_read(&s->body, out));
    if (!text_equal(PQgetvalue(identity, 0, 1), "UTF8"))
        convert_summary(any, s->summary);
    static const char tail[] = "\nCOMMIT;\n\\echo The undo of transaction :undo_xid has committed.\n";
    return sink_write(out, tail, sizeof tail - 1);
}
