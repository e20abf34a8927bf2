#include <inttypes.h>

#include "base/log.h"
#include "base/text.h"
#include "base/when.h"
#include "cmd/cli/command.h"
#include "cmd/cli/output.h"
#include "upkeep/inspect/events.h"

#define NAMES_SHOWN 5

typedef struct {
    event_listing request;
    const char *from, *to;
    const char *branch;
    json_t *rows; /* NULL for text */
    size_t count;
} arguments;

static const option options[] = {
    {"from", 0, OPTION_TEXT, offsetof(arguments, from), .value = "TIME",
     .help = "(default: a day before the end)"},
    {"to", 0, OPTION_TEXT, offsetof(arguments, to), .value = "TIME",
     .help = "(default: the end of the archive)"},
    {"table", 0, OPTION_LIST, offsetof(arguments, request.tables), .value = "NAME",
     .help = "only the events of this table and its partitions; may be repeated"},
    {"database", 0, OPTION_TEXT, offsetof(arguments, request.database), .value = "NAME",
     .help = "only the events in this database"},
    {"min-rows", 0, OPTION_NUMBER, offsetof(arguments, request.min_rows), .value = "N", .min = 1,
     .help = "list transactions that delete or update this many rows (default: 1000, or most of a table)"},
    {"all-ddl", 0, OPTION_SWITCH, offsetof(arguments, request.with_harmless),
     .help = "also list what was created or altered"},
    {"quick", 0, OPTION_SWITCH, offsetof(arguments, request.is_quick),
     .help = "skip the WAL between the last backup and --from; some names may be old or unknown"},
    {"timeline", 0, OPTION_NUMBER, offsetof(arguments, request.timeline), .value = "N", .min = 1,
     .help = "read this timeline and its ancestors (default: the cluster's)"},
    {0},
};

/* NULL for a restore point. */
static char *undo_command(const arguments *given, const wal_event *event)
{
    if (event->restore_point)
        return NULL;
    buf line = {0};
    buf_printf(&line, "wal-c undo --xid %u", event->xid);
    if (given->request.timeline)
        buf_printf(&line, " --timeline %u", given->request.timeline);
    if (given->branch && *given->branch) {
        AUTO_FREE char *word = text_shell_word(given->branch);
        buf_printf(&line, " --branch %s", word);
    }
    return buf_take(&line);
}

static void list_tables(const wal_event *event, strings *names)
{
    VEC_EACH (t, &event->tables)
        strings_add(names, t->name ? str_copy(t->name) : str_format("relation file %u", t->node));
}

static json_t *json_unless_zero(uint64_t number)
{
    return number ? json_u64(number) : json_null();
}

static json_t *as_json(const wal_event *event, timeline_id id, const char *undo)
{
    AUTO_STRINGS strings tables = {0};
    json_t *relations = json_array();
    list_tables(event, &tables);
    VEC_EACH (t, &event->tables)
        json_array_append_new(relations,
                              json_pack("{so so so so so}", "name", json_text(t->name), "parent",
                                        json_text(t->parent), "oid", json_unless_zero(t->oid), "file",
                                        json_unless_zero(t->node), "rows", json_unless_zero(t->rows)));
    return json_pack("{so so so ss sI so so so so so so so so}", "time", json_time(event->time), "xid",
                     json_unless_zero(event->xid), "lsn", json_lsn(event->position), "kind", event->kind.text,
                     "timeline", (json_int_t)id, "name", json_text(event->restore_point), "database",
                     json_text(event->database), "database_oid", json_unless_zero(event->database_oid),
                     "tables", json_strings(&tables), "relations", relations, "objects",
                     json_strings(&event->objects), "rows", json_unless_zero(event->rows), "undo",
                     json_text(undo));
}

static void describe(const wal_event *event, buf *what)
{
    AUTO_STRINGS strings tables = {0};
    list_tables(event, &tables);
    const strings *names = event->objects.count > 0 ? &event->objects : &tables;
    if (event->restore_point)
        buf_puts(what, event->restore_point);
    if (event->rows)
        buf_printf(what, "%" PRIu64 " row%s of ", event->rows, event->rows == 1 ? "" : "s");
    for (size_t i = 0; i < MIN(names->count, NAMES_SHOWN); i++)
        buf_printf(what, "%s%s", i ? ", " : "", names->items[i]);
    if (names->count > NAMES_SHOWN)
        buf_printf(what, " and %zu more", names->count - NAMES_SHOWN);
    if (event->database_oid)
        buf_printf(what, "%sdatabase %s", names->count > 0 ? " in " : "",
                   event->database ? event->database : label_of("%u", event->database_oid).text);
}

/* Lines are printed as they are found, since a long span takes a while. */
static void report(void *context, const wal_event *event, timeline_id id)
{
    static const char line[] = "%-29s  %10s  %-13s  %-15s  %s%s%s";
    arguments *given = context;
    AUTO_FREE char *undo = undo_command(given, event);
    if (given->rows) {
        json_array_append_new(given->rows, as_json(event, id, undo));
        return;
    }
    AUTO_BUF buf what = {0};
    describe(event, &what);
    AUTO_FREE char *cell = text_one_line(buf_text(&what));
    log_set_status(NULL);
    if (given->count++ == 0)
        say(line, "time", "xid", "lsn", "kind", "what", "", "");
    say(line, format_when(event->time).text, event->xid ? label_of("%u", event->xid).text : "-",
        format_lsn(event->position).text, event->kind.text, cell, undo ? "; " : "", undo ? undo : "");
}

/* 0 stands for a bound that was not given, so 1970 must not become that. */
static err *parse_bound(const char *flag, const char *text, instant *out)
{
    if (!text)
        return NULL;
    TRY(err_wrap(parse_when(text, clock_now(), out), "%s", flag));
    *out = MAX(*out, 1);
    return NULL;
}

static err *run(invocation *call)
{
    arguments *given = call->arguments;
    AUTO_JSON json_t *rows = given->rows = call->json ? json_array() : NULL;
    TRY(parse_bound("--from", given->from, &given->request.from));
    TRY(parse_bound("--to", given->to, &given->request.to));
    given->branch = archive_branch_name(call->archive);
    given->request.report = report;
    given->request.context = given;
    TRY(events_list(call->archive, &given->request));
    if (rows)
        say_json(json_incref(rows), 0);
    else if (given->count == 0)
        log_info("the archive has no such events in that span; --min-rows 1 lists smaller changes, and "
                 "`wal-c check` makes the server archive its latest ones");
    return NULL;
}

const command events_command = {
    .name = "events",
    .group = "Know",
    .summary = "find the transaction to undo, or the moment to recover to",
    .details =
        "Reads archived WAL and lists restore points, and the commits that dropped, truncated or renamed "
        "something, or changed many rows or most of a table. Each commit's line ends with the command that "
        "undoes it. To go back to before one: restore DIR --to-xid XID --before.",
    .example = "events --table orders --from \"2 hours ago\"",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_ENGINE,
    .has_json = true,
    .run = run,
};
