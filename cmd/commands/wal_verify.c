#include <inttypes.h>

#include "base/text.h"
#include "cmd/cli/command.h"
#include "cmd/cli/output.h"
#include "upkeep/inspect/segments.h"
#include "wal/timeline/gap_evidence.h"

#define WAL_G_UPLOAD_CONCURRENCY 16

typedef struct {
    strings checks;
    const char *position;
    unsigned timeline;
    const char *backup;
} arguments;

static const option options[] = {
    {"CHECK...", 0, OPTION_LIST, offsetof(arguments, checks), .positional = true,
     .help = "integrity, timeline, or both"},
    {"backup-name", 0, OPTION_TEXT, offsetof(arguments, backup), .value = "NAME",
     .help = "check the WAL from this backup on (default: the oldest that is not permanent)"},
    {"timeline", 0, OPTION_NUMBER, offsetof(arguments, timeline), .value = "N", .min = 1,
     .help = "with --lsn, stands in for asking the server"},
    {"lsn", 0, OPTION_TEXT, offsetof(arguments, position), .value = "LSN", .help = "where the WAL ends"},
    {0},
};

static const char *const verdicts[] = {
    [VERDICT_OK] = "OK", [VERDICT_WARNING] = "WARNING", [VERDICT_FAILURE] = "FAILURE"};
static const char *const states[] = {[SEGMENTS_FOUND] = "FOUND",
                                     [SEGMENTS_DELAYED] = "MISSING_DELAYED",
                                     [SEGMENTS_UPLOADING] = "MISSING_UPLOADING",
                                     [SEGMENTS_LOST] = "MISSING_LOST"};

static void say_heading(const char *check, segments_verdict verdict)
{
    say("[wal-verify] %s check status: %s", check, verdicts[verdict]);
    say("[wal-verify] %s check details:", check);
}

/* These two add to `document`, or print text if that is NULL. */
static void report_integrity(const integrity_report *report, uint32_t size, json_t *document)
{
    static const char *const headings[] = {"TLI", "START", "END", "SEGMENTS COUNT", "STATUS"};
    table t = {.columns = COUNT_OF(headings), .to_the_right = 1 << 3 | 1 << 4};
    AUTO_JSON json_t *details = report->stretches.count > 0 ? json_array() : json_null();
    for (size_t i = 0; i < COUNT_OF(headings); i++)
        table_add(&t, "%s", headings[i]);
    VEC_EACH (s, &report->stretches) {
        wal_range range = s->range;
        label first = segment_name(range.timeline, range.begin, size);
        label last = segment_name(range.timeline, range.end - 1, size);
        uint64_t count = (range.end - range.begin) / size;
        json_array_append_new(details,
                              json_pack("{so ss ss so ss}", "timeline_id", json_u64(range.timeline),
                                        "start_segment", first.text, "end_segment", last.text,
                                        "segments_count", json_u64(count), "status", states[s->state]));
        table_add(&t, "%u", range.timeline);
        table_add(&t, "%s", first.text);
        table_add(&t, "%s", last.text);
        table_add(&t, "%" PRIu64, count);
        table_add(&t, "%s", states[s->state]);
    }
    if (document) {
        json_object_set_new(document, "integrity",
                            json_pack("{ss sO}", "status", verdicts[report->verdict], "details", details));
    } else {
        say_heading("integrity", report->verdict);
        table_say_boxed(&t);
    }
    strings_free(&t.cells);
}

static void report_timeline(const lineage *model, timeline_id current, json_t *document)
{
    timeline_id highest = 0;
    segments_verdict verdict = segments_check_timeline(model, current, &highest);
    if (document) {
        json_object_set_new(document, "timeline",
                            json_pack("{ss s{so so}}", "status", verdicts[verdict], "details",
                                      "current_timeline_id", json_u64(current), "highest_storage_timeline_id",
                                      json_u64(highest)));
        return;
    }
    say_heading("timeline", verdict);
    say("Highest timeline found in storage: %u", highest);
    say("Current cluster timeline: %u", current);
}

static err *report(const invocation *call, const lineage *model, wal_head head)
{
    const arguments *given = call->arguments;
    const settings_values *values = &call->settings.values;
    unsigned uploads = values->archive.engine.upload_connections;
    AUTO_JSON json_t *document = call->json ? json_object() : NULL;
    if (strings_contain(&given->checks, "integrity")) {
        integrity_request request = {head, given->backup, values->max_delayed_wals,
                                     uploads ? uploads : WAL_G_UPLOAD_CONCURRENCY};
        integrity_report result;
        err *e = segments_check_integrity(model, &request, &result);
        if (!e)
            report_integrity(&result, model->tree.segment_size, document);
        VEC_FREE(&result.stretches);
        TRY(e);
    }
    if (strings_contain(&given->checks, "timeline"))
        report_timeline(model, head.timeline, document);
    if (document)
        say_json(json_incref(document), 0);
    return NULL;
}

static err *run(invocation *call)
{
    const arguments *given = call->arguments;
    const settings_values *values = &call->settings.values;
    if (given->checks.count == 0)
        return err_new(ERR_INVALID, "name a check: integrity, timeline, or both");
    VEC_EACH (check, &given->checks)
        if (!text_equal(*check, "integrity") && !text_equal(*check, "timeline"))
            return err_new(ERR_INVALID, "\"%s\" is neither integrity nor timeline", *check);
    if (!given->position != !given->timeline)
        return err_new(ERR_INVALID, "--timeline and --lsn go together");
    wal_head head = {given->timeline};
    TRY(given->position ? parse_lsn(given->position, &head.position)
                        : segments_ask_server(values->data_directory, &values->connection, &head));
    AUTO_LINEAGE lineage model = {0};
    TRY(segments_load(call->archive, &model));
    TRY(gap_evidence_find_deleted(call->archive, &model.tree));
    return report(call, &model, head);
}

const command wal_verify_command = {
    .name = "wal-verify",
    .group = "Know",
    .summary = "look for missing WAL by name, as WAL-G does; prefer verify",
    .details = "integrity looks for segments that are missing between a backup and the server's position. "
               "timeline compares the server's timeline with the archive's highest. It exits with 0 whatever "
               "it finds. `verify` also reads the WAL, and its exit code tells of damage.",
    .example = "wal-verify integrity timeline --json",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_CONNECTION,
    .has_json = true,
    .run = run,
};
