#include "base/text.h"
#include "cmd/report/metrics.h"
#include "upkeep/mirror/keeper.h"
#include "wal/receive/receive.h"

#define SHORTEST_INTERVAL 0.01
#define USUAL_INTERVAL 1.0

typedef struct {
    receive_request request;
    const char *interval, *metrics;
    receive_counters counters;
} arguments;

static const option options[] = {
    {"synchronous", 0, OPTION_SWITCH, offsetof(arguments, request.synchronous),
     .help = "store WAL at once, for a server that names wal_c in synchronous_standby_names"},
    {"interval", 0, OPTION_TEXT, offsetof(arguments, interval), .value = "TIME",
     .help = "otherwise, how often new WAL is stored (default 1s)"},
    {"accept-gap", 0, OPTION_SWITCH, offsetof(arguments, request.accept_gap),
     .help = "start even though the server has removed WAL that the archive lacks"},
    METRICS_OPTION(offsetof(arguments, metrics)),
    {0},
};

static err *parse_interval(const arguments *given, double *seconds)
{
    *seconds = USUAL_INTERVAL;
    if (!given->interval)
        return NULL;
    if (given->request.synchronous)
        return err_new(ERR_INVALID, "--synchronous stores WAL at once, so it takes no --interval");
    TRY(err_wrap(parse_duration(given->interval, seconds), "--interval"));
    if (*seconds >= SHORTEST_INTERVAL)
        return NULL;
    return err_hint(err_new(ERR_INVALID, "--interval must be at least 10ms"),
                    "--synchronous stores WAL at once");
}

/* Under WAL-G's settings we take over its slot, which would otherwise stall and fill the server's disk. */
static const char *usual_slot(settings *s)
{
    return settings_has_wal_g_name(s, "archive") ? "walg" : "wal_c";
}

static void describe(metrics_page *page, const void *given)
{
    const receive_counters *c = &((const arguments *)given)->counters;
    lsn stored = c->stored, received = c->received, server = c->server;
    instant since = c->unstored_since;
    metric(page, "receiver_streaming", c->streaming, "Whether WAL is being streamed.");
    metric(page, "receiver_timeline", c->timeline, "The timeline last streamed.");
    metric(page, "receiver_lag_bytes", (double)(MAX(MAX(server, received), stored) - stored),
           "WAL that the server has announced and the archive lacks.");
    metric(page, "receiver_lag_seconds", since ? (double)MAX(clock_now() - since, 0) / MICROS_PER_SECOND : 0,
           "How long received WAL has been waiting to be stored.");
    metric(page, "receiver_segments_total", (double)c->segments, "Whole segments stored.");
    metric(page, "receiver_tails_total", (double)c->tails, "Tails stored.");
    metric(page, "receiver_stored_bytes_total", (double)c->bytes, "Compressed size of both.");
    metric(page, "receiver_hedges_total", (double)c->hedges, "Uploads sent again because they were slow.");
    metric(page, "receiver_upload_failures_total", (double)c->store_failures,
           "Uploads that failed and were begun anew.");
    metric(page, "receiver_stream_failures_total", (double)c->stream_failures,
           "Streams that broke off or could not start.");
    metric(page, "receiver_gaps_total", (double)c->gaps, "Times that it went on past lost WAL.");
}

static err *stream(void *argument)
{
    invocation *call = argument;
    arguments *given = call->arguments;
    return wal_receive(call->archive, &given->request, &given->counters);
}

static err *receive(invocation *call)
{
    return keeper_during(&call->settings.values.archive, stream, call);
}

static err *run(invocation *call)
{
    arguments *given = call->arguments;
    const settings_values *values = &call->settings.values;
    receive_request *request = &given->request;
    TRY(parse_interval(given, &request->interval));
    request->connection = values->connection;
    request->slot = values->slot ? values->slot : usual_slot(&call->settings);
    request->memory = values->archive.engine.memory;
    return metrics_serve_during(call, &(metered_job){given->metrics, receive, describe});
}

const command wal_receive_command = {
    .name = "wal-receive",
    .group = "Archive",
    .summary = "stream WAL into the archive, so a lost node takes a second of commits, or none",
    .details = "Runs until it is stopped, on any host, beside archive_command or instead of it. It tells the "
               "server that WAL is flushed only once the archive holds it, reconnects by itself, and follows "
               "promotions. While it is down, its slot keeps WAL on the server.",
    .example = "wal-receive --archive s3://bucket/prod -h db1,db2 -U replicator",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_CONNECTION | SETTINGS_RECEIVER,
    .run = run,
};
