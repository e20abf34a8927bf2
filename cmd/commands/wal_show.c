#include <inttypes.h>

#include "cmd/cli/command.h"
#include "cmd/cli/output.h"
#include "upkeep/inspect/segments.h"

typedef struct {
    bool detailed_json, without_backups;
} arguments;

static const option options[] = {
    {"detailed-json", 0, OPTION_SWITCH, offsetof(arguments, detailed_json), .help = "the same as --json"},
    {"without-backups", 0, OPTION_SWITCH, offsetof(arguments, without_backups),
     .help = "leave the backups out"},
    {0},
};

/* WAL-G's columns. `field` is the name in its JSON. */
static const struct {
    const char *heading, *field;
    bool is_number;
} columns[] = {
    {"TLI", "id", true},
    {"PARENT TLI", "parent_id", true},
    {"SWITCHPOINT LSN", "switch_point_lsn", true},
    {"START SEGMENT", "start_segment", false},
    {"END SEGMENT", "end_segment", false},
    {"SEGMENT RANGE", "segment_range_size", true},
    {"SEGMENTS COUNT", "segments_count", true},
    {"STATUS", "status", false},
    {"BACKUPS COUNT", "backups", true},
};
#define SWITCH_POINT_COLUMN 2

/* Newest first. */
static json_t *missing_segments(const timeline *t, uint32_t size)
{
    json_t *names = json_array();
    for (size_t i = t->runs.count; i-- > 1;)
        for (lsn end = t->runs.items[i].begin; end > t->runs.items[i - 1].end; end -= size)
            json_array_append_new(names, json_string(segment_name(t->id, end - 1, size).text));
    return names;
}

/* Newest first. */
static json_t *backups_within(const backup_listing *backups, timeline_id id, wal_run extent)
{
    json_t *rows = json_array();
    VEC_EACH (backup, backups) {
        wal_name first;
        lsn start = 0, finish = LSN_NEVER;
        json_member_u64(backup->metadata, "start_lsn", &start);
        json_member_u64(backup->metadata, "finish_lsn", &finish);
        if (wal_name_parse(backup_name_segment(backup->name).text, &first) && first.timeline == id &&
            start >= extent.begin && finish <= extent.end)
            json_array_insert_new(rows, 0, json_listed_backup(backup));
    }
    return rows;
}

static json_t *describe(const timeline *t, uint32_t size, const backup_listing *backups)
{
    wal_run extent = {t->runs.items[0].begin, VEC_LAST(&t->runs)->end};
    history_span parent = t->history.count > 1 ? t->history.items[t->history.count - 2] : (history_span){0};
    json_t *missing = missing_segments(t, size);
    uint64_t range = (extent.end - extent.begin) / size, lost = json_array_size(missing);
    AUTO_JSON json_t *within = backups_within(backups, t->id, extent);
    return json_pack("{so so so ss ss so so sO* so ss}", "id", json_u64(t->id), "parent_id",
                     json_u64(parent.timeline), "switch_point_lsn", json_u64(parent.end), "start_segment",
                     segment_name(t->id, extent.begin, size).text, "end_segment",
                     segment_name(t->id, extent.end - 1, size).text, "segments_count", json_u64(range - lost),
                     "missing_segments", missing, "backups", json_array_size(within) > 0 ? within : NULL,
                     "segment_range_size", json_u64(range), "status", lost > 0 ? "LOST_SEGMENTS" : "OK");
}

static void say_table(const json_t *rows, bool with_backups)
{
    table t = {.columns = COUNT_OF(columns) - !with_backups};
    for (size_t column = 0; column < t.columns; column++) {
        table_add(&t, "%s", columns[column].heading);
        t.to_the_right |= (unsigned)columns[column].is_number << column;
    }
    for (size_t i = 0; i < json_array_size(rows) * t.columns; i++) {
        const json_t *row = json_array_get(rows, i / t.columns);
        const char *field = columns[i % t.columns].field;
        uint64_t number = json_array_size(json_object_get(row, field));
        json_member_u64(row, field, &number);
        if (i % t.columns == SWITCH_POINT_COLUMN)
            table_add(&t, "%s", format_lsn(number).text);
        else if (columns[i % t.columns].is_number)
            table_add(&t, "%" PRIu64, number);
        else
            table_add(&t, "%s", json_member_text(row, field));
    }
    table_say_boxed(&t);
}

static err *run(invocation *call)
{
    const arguments *given = call->arguments;
    AUTO_JSON json_t *rows = json_array();
    AUTO_BACKUP_LISTING backup_listing backups = {0};
    AUTO_LINEAGE lineage model = {0};
    TRY(segments_load(call->archive, &model));
    TRY(given->without_backups ? NULL : catalog_list(call->archive, true, &backups));
    VEC_EACH (t, &model.tree.timelines)
        if (t->runs.count > 0)
            json_array_append_new(rows, describe(t, model.tree.segment_size, &backups));
    if (call->json || given->detailed_json)
        say_json(json_incref(rows), 0);
    else
        say_table(rows, !given->without_backups);
    return NULL;
}

const command wal_show_command = {
    .name = "wal-show",
    .group = "Know",
    .summary = "list the timelines, as WAL-G does; prefer status",
    .details =
        "Lists each timeline's segments and backups, with the columns and JSON of WAL-G. Unlike `status`, "
        "it counts WAL that was expired on purpose as lost.",
    .example = "wal-show --detailed-json",
    .options = options,
    .arguments_size = sizeof(arguments),
    .has_json = true,
    .run = run,
};
