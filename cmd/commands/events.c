#include <inttypes.h>

#include "base/log.h"
#include "base/text.h"
#include "base/when.h"
#include "cmd/cli/command.h"
#include "cmd/cli/output.h"
#include "upkeep/inspect/events.h"

#define TABLES_SHOWN 5

typedef struct {
    event_listing request;
    const char *from, *to;
    json_t *rows; /* NULL for text */
    size_t count;
} arguments;

static const option options[] = {
    {"from", 0, OPTION_TEXT, offsetof(arguments, from), .value = "TIME",
     .help = "(default: a day before the end)"},
    {"to", 0, OPTION_TEXT, offsetof(arguments, to), .value = "TIME",
     .help = "(default: the end of the archive)"},
    {"min-rows", 0, OPTION_NUMBER, offsetof(arguments, request.min_rows), .value = "N", .min = 1,
     .fallback = "1000", .help = "list transactions that delete or update this many rows"},
    {"timeline", 0, OPTION_NUMBER, offsetof(arguments, request.timeline), .value = "N", .min = 1,
     .help = "read this timeline and its ancestors (default: the cluster's)"},
    {0},
};

static const char *const kinds[] = {"restore_point", "drop",   "truncate", "rewrite",
                                    "drop_database", "delete", "update"};

static json_t *as_json(const named_event *named)
{
    const wal_event *event = named->event;
    bool is_point = event->kind == EVENT_RESTORE_POINT;
    return json_pack("{so so so ss sI so so so so}", "time", json_time(event->time), "xid",
                     is_point ? json_null() : json_integer(event->xid), "lsn", json_lsn(event->position),
                     "kind", kinds[event->kind], "timeline", (json_int_t)named->timeline, "name",
                     json_text(is_point ? event->name : NULL), "database", json_text(named->database),
                     "tables", json_strings(&named->tables), "rows",
                     event->rows ? json_u64(event->rows) : json_null());
}

static void describe(const named_event *named, buf *what)
{
    const wal_event *event = named->event;
    if (event->kind == EVENT_RESTORE_POINT) {
        buf_puts(what, event->name);
        return;
    }
    if (event->rows)
        buf_printf(what, "%" PRIu64 " rows of ", event->rows);
    for (size_t i = 0; i < MIN(named->tables.count, TABLES_SHOWN); i++)
        buf_printf(what, "%s%s", i ? ", " : "", named->tables.items[i]);
    if (named->tables.count > TABLES_SHOWN)
        buf_printf(what, " and %zu more", named->tables.count - TABLES_SHOWN);
    if (event->kind != EVENT_DROP_DATABASE && named->tables.count == 0)
        buf_printf(what, "relation file %u", event->relations.items[0].node);
    buf_puts(what, event->kind == EVENT_DROP_DATABASE ? "database " : " in database ");
    buf_puts(what,
             named->database ? named->database : label_of("%u", event->relations.items[0].database).text);
}

/* Lines are printed as they are found, since a long span takes a while. */
static void report(void *context, const named_event *named)
{
    static const char line[] = "%-29s  %10s  %-13s  %-13s  %s";
    arguments *given = context;
    const wal_event *event = named->event;
    if (given->rows) {
        json_array_append_new(given->rows, as_json(named));
        return;
    }
    AUTO_BUF buf what = {0};
    describe(named, &what);
    AUTO_FREE char *cell = text_one_line(buf_text(&what));
    log_set_status(NULL);
    if (given->count++ == 0)
        say(line, "time", "xid", "lsn", "kind", "what");
    say(line, format_when(event->time).text, event->xid ? label_of("%u", event->xid).text : "-",
        format_lsn(event->position).text, kinds[event->kind], cell);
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
    given->request.report = report;
    given->request.context = given;
    TRY(events_list(call->archive, &given->request));
    if (rows)
        say_json(json_incref(rows), 0);
    else if (given->count == 0)
        log_info("the archive has no events in that span; a lower --min-rows lists smaller changes, and "
                 "`wal-c check` makes the server archive its latest ones");
    return NULL;
}

const command events_command = {
    .name = "events",
    .group = "Know",
    .summary = "find the moment to recover to",
    .details =
        "Reads archived WAL and lists restore points, and the commits that dropped or truncated tables or "
        "databases or changed many rows. To undo one: restore DIR --to-xid XID --before.",
    .example = "events --from \"2 hours ago\"",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_ENGINE,
    .has_json = true,
    .run = run,
};
