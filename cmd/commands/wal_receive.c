#include "base/text.h"
#include "cmd/command.h"
#include "wal/receive/receive.h"

#define SHORTEST_INTERVAL 0.01
#define USUAL_INTERVAL 1.0

typedef struct {
    receive_request request;
    const char *interval;
} arguments;

static const option options[] = {
    {"synchronous", 0, OPTION_SWITCH, offsetof(arguments, request.synchronous),
     .help = "store WAL at once, for a server that names wal_c in synchronous_standby_names"},
    {"interval", 0, OPTION_TEXT, offsetof(arguments, interval), .value = "TIME",
     .help = "otherwise, how often new WAL is stored (default 1s)"},
    {"accept-gap", 0, OPTION_SWITCH, offsetof(arguments, request.accept_gap),
     .help = "start even though the server has removed WAL that the archive lacks"},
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
    const char *origin = settings_origin(s, "archive");
    return text_starts_with(origin, "WALG_") || text_starts_with(origin, "WALE_") ? "walg" : "wal_c";
}

static err *run(invocation *call)
{
    arguments *given = call->arguments;
    const settings_values *values = &call->settings.values;
    receive_request *request = &given->request;
    receive_counters counters = {0};
    TRY(parse_interval(given, &request->interval));
    request->connection = values->connection;
    request->slot = values->slot ? values->slot : usual_slot(&call->settings);
    request->memory = values->archive.engine.memory;
    return wal_receive(call->archive, request, &counters);
}

const command wal_receive_command = {
    .name = "wal-receive",
    .group = "Archive",
    .summary = "stream WAL into the archive, so that a lost node takes a second of commits, or none",
    .details = "Runs until it is stopped, on any host, beside archive_command or instead of it. It tells the "
               "server that WAL is flushed only once the archive holds it, reconnects by itself, and follows "
               "promotions. While it is down, its slot keeps WAL on the server.",
    .example = "wal-receive --archive s3://bucket/prod -h db1,db2 -U replicator",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_CONNECTION | SETTINGS_RECEIVER,
    .run = run,
};
