#include "cmd/report/metrics.h"

#include <math.h>

#include "base/endpoint.h"
#include "base/log.h"
#include "base/text.h"
#include "cmd/report/health_report.h"
#include "storage/http/retry.h"
#include "upkeep/health/watch.h"

static void append_label(buf *out, const char *opening, const char *value)
{
    AUTO_FREE char *valid = text_as_utf8(value);
    AUTO_FREE char *text = text_printable(valid);
    buf_printf(out, "%s=\"", opening);
    for (const char *at = text; *at; at++) {
        if (*at == '\\' || *at == '"' || *at == '\n')
            buf_putc(out, '\\');
        buf_putc(out, (char)(*at == '\n' ? 'n' : *at));
    }
    buf_putc(out, '"');
}

static void describe(metrics_page *page, const char *name, const char *help)
{
    buf_printf(page->text, "# HELP wal_c_%s %s\n# TYPE wal_c_%s %s\n", name, help, name,
               text_ends_with(name, "_total") ? "counter" : "gauge");
}

/* `label_name` is that of a further label, or NULL. */
static void sample(metrics_page *page, const char *name, const char *label_name, const char *text,
                   double value)
{
    buf_printf(page->text, "wal_c_%s", name);
    append_label(page->text, "{archive", page->archive->store.location);
    if (page->archive->branch && *page->archive->branch)
        append_label(page->text, ",branch", page->archive->branch);
    if (label_name)
        append_label(page->text, label_of(",%s", label_name).text, text);
    buf_printf(page->text, "} %s\n", isinf(value) ? "+Inf" : label_of("%.16g", value).text);
}

void metric(metrics_page *page, const char *name, double value, const char *help)
{
    describe(page, name, help);
    sample(page, name, NULL, NULL, value);
}

void metric_of_verdict(metrics_page *page, bool is_healthy)
{
    metric(page, "healthy", is_healthy, "Whether the archive can be read, and no condition has failed.");
}

void metrics_of_conditions(metrics_page *page, const conditions *all)
{
    describe(page, "condition",
             "0 if it holds, 1 for a warning, 2 if it has failed; `wal-c status` says why.");
    for (condition_id id = 0; id < CONDITION_COUNT; id++)
        if (all->items[id].state != HEALTH_UNKNOWN)
            sample(page, "condition", "condition", condition_name(id), all->items[id].state - HEALTH_OK);
}

static double seconds_of(instant when)
{
    return (double)when / MICROS_PER_SECOND;
}

static void metrics_of_mirrors(metrics_page *page, const mirror_healths *mirrors)
{
    static const struct {
        const char *name, *help;
    } figures[] = {
        {"mirror_up", "Whether the mirror could be compared with the archive."},
        {"mirror_lag_seconds",
         "Age of the oldest WAL or backup that the mirror lacks; while it is down, the most it can be."},
        {"mirror_lag_bytes", "Stored size of the WAL that the mirror lacks."},
        {"mirror_lag_backups", "Backups that the mirror lacks."},
        {"mirror_lead_seconds", "Age of the oldest WAL or backup that the mirror has and the archive lacks."},
    };
    for (size_t i = 0; i < COUNT_OF(figures) && mirrors->count > 0; i++) {
        describe(page, figures[i].name, figures[i].help);
        for (const mirror_health *m = mirrors->items; m < mirrors->items + mirrors->count; m++) {
            double values[] = {m->is_reached, m->behind.seconds, (double)m->behind.bytes,
                               (double)m->behind.backups, m->ahead.seconds};
            sample(page, figures[i].name, "mirror", m->name, values[i]);
        }
    }
}

void metrics_of_health(metrics_page *page, const archive_health *health)
{
    metrics_of_conditions(page, &health->conditions);
    metric(page, "archive_read_timestamp_seconds", seconds_of(health->measured),
           "When the archive was read for these figures.");
    if (health->has_server)
        metric(page, "server_up", health->reached_server,
               "Whether the server could be compared with the archive.");
    if (health->reached_server)
        metric(page, "archive_lag_bytes", (double)health->lag_bytes, "WAL that recovery would not reach.");
    metric(page, "archive_lag_seconds", health->lag_seconds,
           "Age of the oldest commit that recovery would not reach; without a server, the most it can be.");
    metric(page, "last_backup_timestamp_seconds", seconds_of(health->last_backup),
           "End of the newest backup that can be restored; 0 if there is none.");
    metric(page, "recoverable_from_timestamp_seconds", seconds_of(health->window_from),
           "Start of the latest recoverable window; 0 if there is none.");
    metric(page, "recoverable_to_timestamp_seconds", seconds_of(health->window_to), "End of that window.");
    metric(page, "archive_gaps", (double)health->gaps,
           "Stretches of WAL that are lost or cannot be replayed.");
    metric(page, "archive_stored_bytes", (double)health->stored_bytes, "Size of the backups and WAL.");
    metric(page, "archive_holds", (double)health->holds, "Unfinished directories that hold a backup.");
    metrics_of_mirrors(page, &health->mirrors);
}

void metrics_of_fill(metrics_page *page, const fill_view *fill)
{
    const fill_status *status = &fill->status;
    if (fill->directory)
        metric(page, "fill_unfinished", fill->is_unfinished,
               "Whether the data directory is an instant restore or a thin copy that is not whole yet.");
    if (!fill->is_known)
        return;
    metric(page, "fill_thin", status->is_thin, "Whether it fetches only the pages that are read.");
    metric(page, "fill_running", status->has_filler, "Whether a filler is running.");
    metric(page, "fill_blocked", *status->problem != 0, "Whether pages cannot be fetched at present.");
    metric(page, "fill_size_bytes", (double)status->bytes, "Size of the files that are filled.");
    metric(page, "fill_missing_bytes", (double)status->missing_bytes, "How much of that is still missing.");
    metric(page, "fill_downloaded_bytes_total", (double)status->downloaded,
           "What the filler has downloaded.");
    metric(page, "fill_waits_total", (double)status->waits, "How often the server has waited for a page.");
    metric(page, "fill_wait_seconds_total", status->waited_seconds, "How long its processes have waited.");
}

typedef struct {
    const invocation *call;
    const metered_job *job;
    health_watch *watch;
} exporter;

static void write_page(void *context, buf *out)
{
    const exporter *x = context;
    metrics_page page = {out, &x->call->settings.values.archive};
    health_reading reading = health_watch_read(x->watch);
    retry_totals requests = retry_totals_so_far();
    x->job->describe(&page, x->call->arguments);
    /* The fill is read afresh, since it matters most while the archive cannot be. */
    fill_view fill;
    conditions fresh = {0};
    fill_view_judge(x->call->settings.values.data_directory, &fill, &fresh);
    conditions_free(&fresh);
    health_state *state = &reading.health.conditions.items[CONDITION_FILL].state;
    *state = MAX(*state, fresh.items[CONDITION_FILL].state);
    metrics_of_fill(&page, &fill);
    metric(&page, "store_retries_total", (double)requests.repeated,
           "Requests to the store that were repeated.");
    metric(&page, "store_failures_total", (double)requests.given_up, "Requests that ran out of retries.");
    if (reading.tried) {
        metric(&page, "archive_up", reading.succeeded, "Whether the last reading of the archive succeeded.");
        metric_of_verdict(&page, reading.succeeded && conditions_pass(&reading.health.conditions));
    }
    if (reading.health.measured)
        metrics_of_health(&page, &reading.health);
    else if (fill.is_unfinished)
        metrics_of_conditions(&page, &reading.health.conditions);
}

err *metrics_serve_during(invocation *call, const metered_job *job)
{
    const settings_values *values = &call->settings.values;
    endpoint *server = NULL;
    task_group group;
    if (!job->address)
        return job->run(call);
    TRY(err_wrap(endpoint_listen(job->address, &server), "--metrics"));
    log_info("metrics are on %s, at /metrics", job->address);
    group_begin(&group);
    health_request request = health_request_from(&call->settings);
    exporter x = {call, job, health_watch_start(&values->archive, &request, &group)};
    endpoint_serve(server, &group, write_page, &x);
    err *e = job->run(call);
    err_free(group_end(&group, err_new(ERR_CANCELLED, "leaving")));
    endpoint_free(server);
    health_watch_free(x.watch);
    return e;
}
