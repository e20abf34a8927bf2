#include <inttypes.h>

#include "archive/united.h"
#include "backup/catalog/copies.h"
#include "base/log.h"
#include "base/text.h"
#include "cmd/cli/command.h"
#include "cmd/cli/output.h"

typedef struct {
    bool detail, pretty;
} arguments;

static const option options[] = {
    {"detail", 0, OPTION_SWITCH, offsetof(arguments, detail), .help = "add times, host, version and LSNs"},
    {"pretty", 0, OPTION_SWITCH, offsetof(arguments, pretty), .help = "draw a box, or indent the JSON"},
    {0},
};

typedef enum { TEXT, TIME, NUMBER, POSITION, SWITCH } cell_kind;

/* WAL-G's columns, which scripts parse. `field` is the name in its JSON. */
static const struct {
    const char *heading, *boxed_heading, *field;
    cell_kind kind;
} columns[] = {
    {"backup_name", "BACKUP NAME", "backup_name", TEXT},
    {"modified", "MODIFIED", "time", TIME},
    {"wal_file_name", "WAL FILE NAME", "wal_file_name", TEXT},
    {"storage_name", "STORAGE NAME", "storage_name", TEXT},
    {"start_time", "START TIME", "start_time", TIME},
    {"finish_time", "FINISH TIME", "finish_time", TIME},
    {"hostname", "HOSTNAME", "hostname", TEXT},
    {"data_dir", "DATADIR", "data_dir", TEXT},
    {"pg_version", "PG VERSION", "pg_version", NUMBER},
    {"start_lsn", "START LSN", "start_lsn", POSITION},
    {"finish_lsn", "FINISH LSN", "finish_lsn", POSITION},
    {"is_permanent", "PERMANENT", "is_permanent", SWITCH},
};
#define BRIEF_COLUMNS 4

static json_t *as_json(const backup_listing *backups)
{
    json_t *rows = json_array();
    VEC_EACH (backup, backups)
        json_array_append_new(rows, json_listed_backup(backup));
    return rows;
}

static void add_cell(table *t, const json_t *row, size_t column, bool pretty)
{
    const char *field = columns[column].field, *text = json_member_text(row, field);
    uint64_t number = 0;
    instant when = 0;
    json_member_u64(row, field, &number);
    switch (columns[column].kind) {
    case TIME:
        err_free(parse_instant(text ? text : "", &when));
        table_add(t, "%s",
                  when <= 0 ? "-"
                            : format_instant_as(when, pretty ? "%A, %d-%b-%y %H:%M:%S UTC" : "%FT%TZ").text);
        break;
    case NUMBER:
        table_add(t, "%" PRIu64, number);
        break;
    case POSITION:
        table_add(t, "%s", format_lsn(number).text);
        break;
    case SWITCH:
        table_add(t, "%s", json_is_true(json_object_get(row, field)) ? "true" : "false");
        break;
    default:
        table_add(t, "%s", text ? text : "");
    }
}

static void say_table(const json_t *rows, const arguments *given)
{
    size_t count = given->detail ? COUNT_OF(columns) : BRIEF_COLUMNS;
    table t = {.columns = count + given->pretty};
    if (given->pretty)
        table_add(&t, "#");
    for (size_t column = 0; column < count; column++)
        table_add(&t, "%s", given->pretty ? columns[column].boxed_heading : columns[column].heading);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        if (given->pretty)
            table_add(&t, "%zu", i);
        for (size_t column = 0; column < count; column++)
            add_cell(&t, json_array_get(rows, i), column, given->pretty);
    }
    (given->pretty ? table_say_boxed : table_say)(&t);
}

static err *run(invocation *call)
{
    const arguments *given = call->arguments;
    AUTO_BACKUP_LISTING backup_listing backups = {0};
    const char *target = call->settings.values.target_storage;
    TRY(copies_list(call->archive, given->detail, &backups));
    VEC_EACH (backup, &backups)
        backup->storage = target && !text_equal(target, EVERY_ARCHIVE) ? target : backup->storage;
    AUTO_JSON json_t *rows = as_json(&backups);
    call->found_no_backup = backups.count == 0;
    if (call->json)
        say_json(json_incref(rows), given->pretty ? 4 : 0);
    else if (json_array_size(rows) > 0)
        say_table(rows, given);
    else
        log_info("there are no backups in %s", archive_location(call->archive));
    return NULL;
}

const command backup_list_command = {
    .name = "backup-list",
    .group = "Back up",
    .summary = "list the backups, as WAL-G does",
    .details = "Lists the complete backups, oldest first, with the columns and JSON of WAL-G.",
    .example = "backup-list --detail",
    .options = options,
    .arguments_size = sizeof(arguments),
    .has_json = true,
    .run = run,
};
