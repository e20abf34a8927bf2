/*
 * pg_dump's SQL is dangerous to load where its table still exists: psql goes on after CREATE TABLE has
 * failed, adds the old rows to the live table, and sets its sequence back. So our SQL is one transaction, and
 * rows only ever go into a table that it has created. Any failure, and a file that is cut short, then changes
 * nothing.
 */
#include "recovery/extract/extract.h"

#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "recovery/extract/output.h"
#include "recovery/extract/rows.h"

/* Schemas come first in a dump, and no row or function's body comes before them. */
#define HEAD_BYTES (256 * KIB)
#define CREATE_PUBLIC "\nCREATE SCHEMA public;\n"

typedef struct {
    const extract_request *request;
    extract_result *result;
    scratch *server;
    selection chosen;
    extract_output output;
    char *missing_schema;
} extraction;

static const char *contradiction(const extract_request *request)
{
    size_t tables = request->tables.count, schemas = request->schemas.count;
    if (tables + schemas == 0 && !request->database)
        return "name what to extract with --table, --schema or --database";
    if (request->database && !*request->database)
        return "--database is empty";
    if (tables > 0 && schemas > 0)
        return "--table and --schema exclude each other; a table's schema goes before its name, as in "
               "sales.orders";
    if (request->where && tables != 1)
        return "--where needs exactly one --table";
    if (request->new_name && tables + schemas != 1)
        return "--as needs exactly one --table or --schema; a whole database loads into any empty one";
    if (request->new_name && request->format == EXTRACT_CSV)
        return "CSV holds no table's name, so it takes no --as";
    if (!request->output && extract_makes_directory(request))
        return "CSV of several tables goes into a new directory, which --output must name";
    return NULL;
}

/* A dot or a slash in a name is escaped as in a URL, so that no two tables share a file. */
static void append_file_name(buf *out, const char *name)
{
    for (; *name; name++) {
        if ((unsigned char)*name < ' ' || strchr("%./\x7f", *name))
            buf_printf(out, "%%%02X", (unsigned char)*name);
        else
            buf_putc(out, *name);
    }
}

static err *write_csv(extraction *x)
{
    x->result->rows = 0;
    VEC_EACH (table, &x->chosen.tables) {
        AUTO_BUF buf name = {0};
        TRY(err_wrap(rows_write_csv(x->chosen.session, table, x->request->where, output_sink(&x->output),
                                    &x->result->rows),
                     "read %s", table->quoted));
        append_file_name(&name, table->schema);
        buf_putc(&name, '.');
        append_file_name(&name, table->name);
        buf_puts(&name, ".csv");
        TRY(extract_makes_directory(x->request) ? output_end_file(&x->output, name.data) : NULL);
    }
    return NULL;
}

/* Asked for the schema public, pg_dump creates it, which would fail in nearly every database. */
typedef struct {
    sink out;
    buf head;
    bool is_past_head;
} public_filter;

static err *pass_head(public_filter *f)
{
    static const char tolerant[] = "\nCREATE SCHEMA IF NOT EXISTS public;\n";
    const char *head = buf_text(&f->head), *found = strstr(head, CREATE_PUBLIC),
               *rows = strstr(head, "\nCOPY ");
    size_t before = found && (!rows || found < rows) ? (size_t)(found - head) : f->head.length;
    f->is_past_head = true;
    TRY(sink_write(f->out, head, before));
    if (before == f->head.length)
        return NULL;
    TRY(sink_write(f->out, tolerant, strlen(tolerant)));
    return sink_write(f->out, found + strlen(CREATE_PUBLIC), f->head.length - before - strlen(CREATE_PUBLIC));
}

static err *filter_public(void *context, const void *data, size_t length)
{
    public_filter *f = context;
    if (f->is_past_head)
        return sink_write(f->out, data, length);
    buf_append(&f->head, data, length);
    return f->head.length >= HEAD_BYTES ? pass_head(f) : NULL;
}

static err *write_sql(extraction *x, const strings *options)
{
    static const char ending[] = "COMMIT;\n";
    AUTO_FREE char *target = target_describe(&x->request->restore->goal.target);
    AUTO_FREE char *about = str_format("database \"%s\", recovered to %s", x->chosen.database, target);
    AUTO_FREE char *one_line = text_one_line(about);
    AUTO_FREE char *comment = text_as_utf8(one_line);
    AUTO_BUF buf opening = {0};
    buf_printf(&opening,
               "-- Extracted by wal-c from %s. Load it with psql -f.\n"
               "-- It is one transaction, and changes nothing if a table that it creates exists already.\n"
               "\\set ON_ERROR_STOP on\n\\set ON_ERROR_ROLLBACK off\nBEGIN;\n",
               comment);
    if (x->missing_schema)
        buf_printf(&opening, "SET client_encoding = 'UTF8';\nCREATE SCHEMA IF NOT EXISTS %s;\n",
                   x->missing_schema);
    bool has_public = strings_contain(options, "--schema=\"public\"");
    public_filter filter = {output_sink(&x->output), .is_past_head = !has_public};
    TRY(sink_write(filter.out, opening.data, opening.length));
    AUTO_STRINGS strings ended = {0};
    VEC_EACH (option, options)
        strings_add(&ended, str_copy(*option));
    strings_add(&ended, NULL);
    err *e = scratch_dump(x->server, x->chosen.database, (const char *const *)ended.items,
                          (sink){filter_public, &filter});
    if (!e && !filter.is_past_head)
        e = pass_head(&filter);
    buf_free(&filter.head);
    return e ? e : sink_write(filter.out, ending, strlen(ending));
}

static err *copy_bare(extraction *x, strings *options)
{
    bare_copy copy;
    err *e = rows_copy_bare(&x->chosen, x->request->where, x->request->new_name, &copy);
    x->result->loads_as = copy.name;
    x->result->rows = copy.rows;
    x->missing_schema = copy.missing_schema;
    strings_add(options, str_copy("--no-owner"));
    strings_add(options, str_copy("--no-acl"));
    strings_add(options, str_copy("--no-tablespaces"));
    strings_add(options, str_copy("--no-publications"));
    return e;
}

static err *require_dumpable(const selection *chosen)
{
    VEC_EACH (table, &chosen->tables)
        if (!table->is_dumpable)
            return err_hint(
                err_new(ERR_INVALID,
                        "%s is a materialized view, or belongs to an extension or to the system, so it "
                        "cannot be loaded as it was",
                        table->quoted),
                "take its rows as a plain table with --as NAME, or with --format csv");
    return NULL;
}

static err *write_dump(extraction *x)
{
    const extract_request *request = x->request;
    AUTO_STRINGS strings options = {0};
    TRY(request->new_name ? NULL : require_dumpable(&x->chosen));
    TRY(request->where || request->new_name ? copy_bare(x, &options) : NULL);
    TRY(selection_list_options(&x->chosen, &options));
    /* A subscription holds the password of another server, and could take over the slot of the live one. */
    strings_add(&options, str_copy("--no-subscriptions"));
    strings_add(&options, str_copy("--strict-names"));
    strings_add(&options, str_copy("--no-sync"));
    if (request->format == EXTRACT_SQL)
        return write_sql(x, &options);
    strings_add(&options, str_copy("--format=custom"));
    strings_add(&options, NULL);
    return scratch_dump(x->server, x->chosen.database, (const char *const *)options.items,
                        output_sink(&x->output));
}

static err *extract(extraction *x, archive *a, plan_announcer announce)
{
    const extract_request *request = x->request;
    extract_result *result = x->result;
    TRY(output_open(request->output, extract_makes_directory(request), request->overwrites, &x->output));
    TRY(scratch_open(request->scratch, "extract", &x->server));
    TRY(scratch_start(x->server, a, request->restore, SCRATCH_THIN, announce, &result->restored));
    TRY(selection_find(x->server, request, &x->chosen));
    TRY(selection_warn_of_unlogged(&x->chosen));
    TRY(request->format == EXTRACT_CSV || request->new_name ? selection_expand(&x->chosen) : NULL);
    result->database = str_copy(x->chosen.database);
    VEC_EACH (table, &x->chosen.tables)
        strings_add(&result->tables, str_copy(table->quoted));
    log_info("reading from database \"%s\"", result->database);
    TRY(request->format == EXTRACT_CSV ? write_csv(x) : write_dump(x));
    result->bytes = x->output.bytes;
    result->downloaded = result->restored.totals.downloaded + scratch_downloaded(x->server);
    return output_commit(&x->output);
}

err *extract_run(archive *a, const extract_request *request, plan_announcer announce, extract_result *out)
{
    const char *problem = contradiction(request);
    *out = (extract_result){.rows = -1};
    TRY(problem ? err_new(ERR_INVALID, "%s", problem) : restore_request_check(request->restore));
    extraction x = {request, out};
    err *e = extract(&x, a, announce);
    selection_free(&x.chosen);
    output_close(&x.output);
    free(x.missing_schema);
    return err_wrap(scratch_close(x.server, e), "extract");
}

void extract_result_free(extract_result *result)
{
    restore_result_free(&result->restored);
    free(result->database);
    free(result->loads_as);
    strings_free(&result->tables);
}
