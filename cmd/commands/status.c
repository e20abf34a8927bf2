#include <math.h>

#include "base/log.h"
#include "cmd/cli/output.h"
#include "cmd/report/fill_report.h"
#include "cmd/report/health_report.h"
#include "cmd/report/hold_report.h"
#include "cmd/report/metrics.h"
#include "cmd/report/mirror_report.h"
#include "cmd/report/status_drawing.h"
#include "cmd/report/window_report.h"
#include "upkeep/setup/probe.h"
#include "upkeep/verify/continuity.h"

typedef struct {
    bool prometheus;
    const char *max_lag, *max_backup_age;
} arguments;

static const option options[] = {
    {"prometheus", 0, OPTION_SWITCH, offsetof(arguments, prometheus), .help = "print metrics instead"},
    {"max-lag", 0, OPTION_TEXT, offsetof(arguments, max_lag), .value = "TIME",
     .help = "exit with 2 if a commit older than this is not in the archive, such as 30s"},
    {"max-backup-age", 0, OPTION_TEXT, offsetof(arguments, max_backup_age), .value = "TIME",
     .help = "exit with 2 if no backup this recent can be restored, such as 26h"},
    {0},
};

static json_t *json_runs(const archive_status *status, timeline_id id, const wal_run *runs, size_t count)
{
    json_t *list = json_array();
    uint32_t size = status->model.tree.segment_size;
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_pack("{ss ss so}", "first_segment",
                                              segment_name(id, runs[i].begin, size).text, "last_segment",
                                              segment_name(id, runs[i].end - 1, size).text, "segments",
                                              json_u64((runs[i].end - runs[i].begin) / size)));
    return list;
}

static json_t *json_tails(const archive_status *status, const timeline *t)
{
    json_t *tails = json_array();
    uint32_t size = status->model.tree.segment_size;
    VEC_EACH (run, &t->tails)
        json_array_append_new(tails,
                              json_pack("{ss so}", "segment", segment_name(t->id, run->begin, size).text,
                                        "to_lsn", json_lsn(run->end)));
    return tails;
}

static json_t *json_timeline(const archive_status *status, const timeline *t)
{
    json_t *backups = json_array(), *windows = json_array(), *unreplayable = json_array();
    VEC_EACH (record, &t->minimal)
        json_array_append_new(unreplayable, json_lsn(*record));
    wal_gaps missing = {0}, intended = {0};
    lineage_gaps(&status->model, t, &missing, &intended);
    json_t *wal = json_runs(status, t->id, t->runs.items, t->runs.count);
    json_t *gaps = json_runs(status, t->id, missing.items, missing.count);
    json_t *expired = json_runs(status, t->id, intended.items, intended.count);
    VEC_FREE(&missing);
    VEC_FREE(&intended);
    VEC_EACH (backup, &status->model.backups)
        if (backup->finish_timeline == t->id)
            json_array_append_new(
                backups,
                json_pack("{so so so so so so sb so so}", "backup_name", json_text(backup->name), "start_lsn",
                          json_lsn(backup->start), "finish_lsn", json_lsn(backup->finish), "finish_time",
                          json_time(backup->finish_time), "size", json_u64(backup->size), "stored_size",
                          json_u64(backup->stored_size), "restorable",
                          backup_is_restorable(&status->model, backup) &&
                              !lineage_backup_damage(&status->model, backup),
                          "damage", json_text(lineage_backup_damage(&status->model, backup)), "damaged_pages",
                          json_u64(backup->damaged_pages)));
    VEC_EACH (window, &status->windows)
        if (window->timeline == t)
            json_array_append_new(windows, json_window_bounds(window));
    const history_span *parent = t->history.count > 1 ? VEC_LAST(&t->history) - 1 : NULL;
    return json_pack("{sI so so so so so so so so so}", "id", (json_int_t)t->id, "parent",
                     parent ? json_integer(parent->timeline) : json_null(), "fork_lsn",
                     parent ? json_lsn(parent->end) : json_null(), "wal", wal, "tails", json_tails(status, t),
                     "gaps", gaps, "expired", expired, "unreplayable_from", unreplayable, "backups", backups,
                     "windows", windows);
}

static json_t *json_age(instant when)
{
    return when ? json_integer(MAX(clock_now() - when, 0) / MICROS_PER_SECOND) : json_null();
}

static json_t *json_status(const archive_status *status)
{
    const archive *a = status->archive;
    json_t *timelines = json_array(), *branches = json_array();
    VEC_EACH (t, &status->model.tree.timelines)
        if (!archive_inherits(a, t->id))
            json_array_append_new(timelines, json_timeline(status, t));
    VEC_EACH (branch, &status->branches)
        json_array_append_new(branches, json_status(*branch));
    const succession *line = &status->succession;
    json_t *sides = json_array();
    VEC_EACH (side, &line->sides)
        json_array_append_new(sides, json_integer(*side));
    return json_pack("{so so so so so so so so so so so so so}", "archive", json_text(archive_location(a)),
                     "branch", archive_branch_name(a) ? json_branch(archive_branch(a)) : json_null(),
                     "newest_backup_time", json_time(status->newest_backup), "newest_backup_age_seconds",
                     json_age(status->newest_backup), "newest_wal_time", json_time(status->newest_wal),
                     "newest_wal_age_seconds", json_age(status->newest_wal), "backup_size",
                     json_u64(status->backup_bytes), "wal_size", json_u64(status->wal_bytes),
                     "cluster_timeline",
                     line->current && !succession_is_split(line) ? json_integer(line->current) : json_null(),
                     "split_timelines", sides, "timelines", timelines, "branches", branches, "last_drill",
                     status->last_drill.finished ? drill_record_json(&status->last_drill) : json_null());
}

static void report_json(const arguments *given, const archive_status *status, const archive_health *health)
{
    json_t *document = json_status(status);
    json_object_set_new(document, "upgraded_from", predecessor_json(&status->upgraded_from));
    json_object_set_new(document, "fill", json_fill(&health->fill));
    json_object_set_new(document, "holds", json_holds(&status->holds));
    json_object_set_new(document, "mirrors", json_mirrors(&health->mirrors));
    json_object_set_new(document, "healthy", json_boolean(conditions_pass(&health->conditions)));
    json_object_set_new(document, "conditions", json_conditions(&health->conditions));
    if (given->max_lag)
        json_object_set_new(
            document, "lag",
            json_pack("{so so sb}", "seconds",
                      isinf(health->lag_seconds) ? json_null() : json_real(health->lag_seconds), "bytes",
                      health->reached_server ? json_u64(health->lag_bytes) : json_null(), "exact",
                      health->lag_is_exact));
    say_json(document, 0);
}

static void report(const invocation *call, const archive_status *status, const archive_health *health)
{
    const arguments *given = call->arguments;
    if (given->prometheus) {
        AUTO_BUF buf text = {0};
        metrics_page page = {&text, &call->settings.values.archive};
        metric_of_verdict(&page, conditions_pass(&health->conditions));
        metrics_of_health(&page, health);
        metrics_of_fill(&page, &health->fill);
        fputs(buf_text(&text), stdout);
    } else if (call->json) {
        report_json(given, status, health);
    } else {
        draw_status(status);
        putchar('\n');
        say_holds(&status->holds);
        say_mirrors(&health->mirrors);
        draw_conditions(&health->conditions);
    }
}

/* All that can be said while the archive cannot be read. */
static void report_fill_alone(const invocation *call, const fill_view *fill, const conditions *all)
{
    const arguments *given = call->arguments;
    if (given->prometheus) {
        AUTO_BUF buf text = {0};
        metrics_page page = {&text, &call->settings.values.archive};
        metric_of_verdict(&page, false);
        metrics_of_conditions(&page, all);
        metrics_of_fill(&page, fill);
        fputs(buf_text(&text), stdout);
    } else if (call->json) {
        say_json(json_pack("{so sb so}", "fill", json_fill(fill), "healthy", false, "conditions",
                           json_conditions(all)),
                 0);
    } else {
        draw_problems(all);
    }
    fflush(stdout);
}

/* Whoever asks about a fill may be doing so because the store is down, and must not wait long to hear it. */
static err *open_archive(invocation *call, const fill_view *fill)
{
    archive_config *config = &call->settings.values.archive;
    if (fill->is_unfinished && !settings_is_given(&call->settings, "retry-timeout"))
        config->store.retry_timeout = TRIAL_RETRY_SECONDS;
    cancel_on_signals();
    return archive_open(config, &call->archive);
}

static err *parse_limit(const char *flag, const char *text, double *seconds)
{
    return text ? err_wrap(parse_duration(text, seconds), "%s", flag) : NULL;
}

static void fail_if_unhealthy(invocation *call, const conditions *all)
{
    fflush(stdout);
    for (condition_id id = 0; id < CONDITION_COUNT; id++)
        log_and_free(LOG_ERROR, condition_failure(all, id));
    if (!conditions_pass(all))
        call->exit_code = EXIT_OVER_LIMIT;
}

static err *run(invocation *call)
{
    const arguments *given = call->arguments;
    health_request request = health_request_from(&call->settings);
    bool has_limit = given->max_lag || given->max_backup_age;
    TRY(parse_limit("--max-lag", given->max_lag, &request.max_lag));
    TRY(parse_limit("--max-backup-age", given->max_backup_age, &request.max_backup_age));
    if (given->prometheus && call->json)
        return err_new(ERR_INVALID, "--prometheus and --json exclude each other");

    fill_view fill;
    __attribute__((cleanup(conditions_free))) conditions of_fill = {0};
    fill_view_judge(request.server.data_directory, &fill, &of_fill);
    if (!given->prometheus && !call->json)
        say_fill(&fill);
    fflush(stdout);

    AUTO_STATUS archive_status status = {0};
    archive_health health = {0};
    request.ignores_server = !has_limit && !given->prometheus;
    err *e = open_archive(call, &fill);
    if (!e)
        e = health_judge(call->archive, &request, &status, &health);
    if (!e)
        report(call, &status, &health);
    else if (fill.is_unfinished)
        report_fill_alone(call, &fill, &of_fill);
    if (!e && has_limit)
        fail_if_unhealthy(call, &health.conditions);
    conditions_free(&health.conditions);
    return e;
}

const command status_command = {
    .name = "status",
    .group = "Know",
    .summary = "draw the timelines and branches, and what can be recovered",
    .details =
        "Shows each timeline and branch with its backups, its gaps and the exact windows to which it "
        "can be recovered, the age of the newest backup and WAL, the space used, and the conditions of "
        "its health. With a limit it exits with 2 if any condition has failed. It needs no server. With "
        "a limit or --prometheus it asks one, if one is named, since only that tells a quiet cluster "
        "from a stalled archive. With -D it first shows how far an instant restore or a thin copy has got, "
        "even if the archive cannot be read.",
    .example = "status",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_CONNECTION,
    .has_json = true,
    .opens_archive_itself = true,
    .tries_fill_settings = true,
    .run = run,
};
