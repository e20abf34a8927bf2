#include "recovery/extract/extract.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "base/when.h"
#include "cmd/cli/output.h"
#include "cmd/commands/recovery_options.h"
#include "cmd/report/recovery_report.h"
#include "recovery/scratch/access.h"

typedef struct {
    recovery_arguments recovery; /* first, for the shared options */
    extract_request extract;
    const char *format, *output;
} arguments;

#define AT(field) offsetof(arguments, field)

static const option options[] = {
    {"table", 0, OPTION_LIST, AT(extract.tables), .value = "NAME",
     .help = "a table, with its partitions; may be repeated"},
    {"schema", 0, OPTION_LIST, AT(extract.schemas), .value = "NAME",
     .help = "a whole schema; may be repeated"},
    {"database", 0, OPTION_TEXT, AT(extract.database), .value = "NAME",
     .help = "the database to look in, or alone, to take whole (default: the one that has the table)"},
    {"where", 0, OPTION_TEXT, AT(extract.where), .value = "SQL",
     .help = "only the rows that meet this condition"},
    {"as", 0, OPTION_TEXT, AT(extract.new_name), .value = "NAME",
     .help = "make the table or schema load under this name"},
    {"output", 0, OPTION_TEXT, AT(output), .value = "FILE", .required = true,
     .help = "a new file, or - for the standard output; for CSV of several tables, a new directory"},
    {"format", 0, OPTION_CHOICE, AT(format), .value = "sql|csv|custom",
     .help = "(default: csv for FILE.csv, pg_dump's custom format for FILE.dump, and else sql)"},
    {"overwrite", 0, OPTION_SWITCH, AT(extract.overwrites), .help = "replace the file if it exists"},
    TARGET_OPTIONS,
    {"scratch", 0, OPTION_PATH, AT(extract.scratch), .value = "DIR", .fallback = "/var/tmp",
     .help = "where the scratch server goes; it needs room for what is read"},
    PROGRAMS_OPTION,
    SET_OPTIONS(ARGUMENT(request.server.changes)),
    {0},
};

static const char *const format_names[] = {
    [EXTRACT_SQL] = "sql", [EXTRACT_CSV] = "csv", [EXTRACT_CUSTOM] = "custom"};

static extract_format format_of(const arguments *given)
{
    for (size_t i = 0; i < COUNT_OF(format_names); i++)
        if (text_equal(given->format, format_names[i]))
            return (extract_format)i;
    return text_ends_with(given->output, ".csv")    ? EXTRACT_CSV
           : text_ends_with(given->output, ".dump") ? EXTRACT_CUSTOM
                                                    : EXTRACT_SQL;
}

static json_t *json_result(const extract_request *request, const extract_result *result, double seconds)
{
    const wal_ending *ending = &result->restored.ending;
    json_t *last_commit = ending->last_commit ? json_pack("{so so}", "time", json_time(ending->commit_time),
                                                          "lsn", json_lsn(ending->last_commit))
                                              : json_null();
    return json_pack("{so ss so so so so so so so so sf}", "output", json_text(request->output), "format",
                     format_names[request->format], "database", json_text(result->database), "tables",
                     json_strings(&result->tables), "loads_as", json_text(result->loads_as), "rows",
                     result->rows < 0 ? json_null() : json_integer(result->rows), "size",
                     json_u64(result->bytes), "backup_name", json_text(result->restored.backup.name),
                     "last_commit", last_commit, "downloaded", json_u64(result->downloaded), "seconds",
                     seconds);
}

static void say_how_to_load(const extract_request *request, const extract_result *result)
{
    AUTO_FREE char *file = text_shell_word(request->output);
    if (request->format == EXTRACT_CSV)
        return;
    if (request->format == EXTRACT_SQL)
        say("Load it with: psql -d DATABASE -f %s", file);
    else
        say("Load it with: pg_restore --single-transaction -d DATABASE %s", file);
    if (request->new_name)
        say("That creates %s, with only the columns and the rows.", result->loads_as);
    else
        say("That changes nothing where a table exists already%s.",
            request->tables.count + request->schemas.count == 1
                ? "; to load beside it, extract with --as NAME"
                : "");
}

static void say_result(const extract_request *request, const extract_result *result, double seconds)
{
    const wal_ending *ending = &result->restored.ending;
    AUTO_FREE char *target = target_describe(&request->restore->goal.target);
    AUTO_FREE char *named =
        strings_join(request->schemas.count > 0 ? &request->schemas : &result->tables, ", ");
    bool is_whole = request->tables.count + request->schemas.count == 0;
    label rows = result->rows < 0
                     ? label_of("%s", "")
                     : label_of("%" PRId64 " row%s, ", result->rows, result->rows == 1 ? "" : "s");
    say("Extracted %s%s%sdatabase \"%s\", recovered to %s, into %s: %s%s, %s downloaded, in %s.",
        request->schemas.count > 0 ? "schema " : "", is_whole ? "" : named, is_whole ? "" : " of ",
        result->database, target, request->output, rows.text, format_size(result->bytes).text,
        format_size(result->downloaded).text, format_duration(seconds).text);
    if (ending->last_commit)
        say("Last commit in it: %s at LSN %s.", format_when(ending->commit_time).text,
            format_lsn(ending->last_commit).text);
    say_how_to_load(request, result);
}

static err *extract(invocation *call, restore_request *restore)
{
    const arguments *given = call->arguments;
    bool is_streamed = text_equal(given->output, "-");
    AUTO_FREE char *path = is_streamed ? NULL : path_absolute(given->output);
    /* PGDATABASE and the settings file name the database for backups, which seldom has the table. */
    AUTO_FREE char *by_flag =
        way_in_database_of(&(connection_config){settings_text_from(&call->settings, "dbname", FROM_FLAG)});
    extract_request request = given->extract;
    request.restore = restore;
    request.database = request.database ? request.database : by_flag;
    request.format = format_of(given);
    request.output = path;
    if (is_streamed && call->json)
        return err_new(ERR_INVALID, "--json and --output - would both use the standard output");
    if (is_streamed && request.format == EXTRACT_CUSTOM && isatty(STDOUT_FILENO))
        return err_new(ERR_INVALID, "the custom format is not text, so name a file with --output");
    extract_result result;
    err *e = extract_run(call->archive, &request, announce_plan, &result);
    if (!e && result.rows == 0)
        log_warning("no row %s at that point", request.where ? "meets --where" : "is there");
    if (!e && call->json)
        say_json(json_result(&request, &result, clock_elapsed() - call->started), 0);
    else if (!e && !is_streamed)
        say_result(&request, &result, clock_elapsed() - call->started);
    extract_result_free(&result);
    return e;
}

static err *run(invocation *call)
{
    ((recovery_arguments *)call->arguments)->as_copy = true;
    return with_recovery_request(call, extract);
}

const command extract_command = {
    .name = "extract",
    .group = "Recover",
    .summary = "dump tables, a schema or a database as they were at any point",
    .details =
        "Starts a thin scratch server at the target, which downloads only what is read, dumps from it, and "
        "removes it. Production is never contacted. The SQL is one transaction that creates its tables, so "
        "it "
        "cannot change one that exists. With --where or --as, a table has only its columns and rows.",
    .example = "extract --table orders --to-time \"15 minutes ago\" --as orders_before --output orders.sql",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_ENGINE,
    .has_json = true,
    .run = run,
};
