#include "cmd/metrics.h"

#include <math.h>

#include "backup/inspect/watch.h"
#include "base/endpoint.h"
#include "base/log.h"
#include "base/text.h"
#include "storage/s3/retry.h"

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

void metric(metrics_page *page, const char *name, double value, const char *help)
{
    buf_printf(page->text, "# HELP wal_c_%s %s\n# TYPE wal_c_%s %s\nwal_c_%s", name, help, name,
               text_ends_with(name, "_total") ? "counter" : "gauge", name);
    append_label(page->text, "{archive", page->archive->store.location);
    if (page->archive->branch && *page->archive->branch)
        append_label(page->text, ",branch", page->archive->branch);
    buf_printf(page->text, "} %s\n", isinf(value) ? "+Inf" : label_of("%.16g", value).text);
}

static double seconds_of(instant when)
{
    return (double)when / MICROS_PER_SECOND;
}

void metrics_of_health(metrics_page *page, const archive_health *health)
{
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
    metric(page, "archive_gaps", (double)health->gaps, "Stretches of missing WAL that no expiry explains.");
    metric(page, "archive_stored_bytes", (double)health->stored_bytes, "Size of the backups and WAL.");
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
    metric(&page, "store_retries_total", (double)requests.repeated,
           "Requests to the store that were repeated.");
    metric(&page, "store_failures_total", (double)requests.given_up, "Requests that ran out of retries.");
    if (reading.tried)
        metric(&page, "archive_up", reading.succeeded, "Whether the last reading of the archive succeeded.");
    if (reading.health.measured)
        metrics_of_health(&page, &reading.health);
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
    watched_server watched = {values->connection, values->data_directory};
    exporter x = {call, job, health_watch_start(&values->archive, &watched, &group)};
    endpoint_serve(server, &group, write_page, &x);
    err *e = job->run(call);
    err_free(group_end(&group, err_new(ERR_CANCELLED, "leaving")));
    endpoint_free(server);
    health_watch_free(x.watch);
    return e;
}
