#include "wal/daemon/daemon.h"
#include "cmd/report/metrics.h"
#include "upkeep/mirror/keeper.h"

typedef struct {
    const char *socket, *metrics;
    daemon_counters counters;
} arguments;

static const option options[] = {
    {"SOCKET", 0, OPTION_PATH, offsetof(arguments, socket), .positional = true,
     .help = "also serve wal-c-client, or WAL-G's client, on this socket"},
    METRICS_OPTION(offsetof(arguments, metrics)),
    {0},
};

static void describe(metrics_page *page, const void *given)
{
    const daemon_counters *counters = &((const arguments *)given)->counters;
    metric(page, "daemon_pushes_total", (double)counters->pushes, "Files pushed for clients of the socket.");
    metric(page, "daemon_fetches_total", (double)counters->fetches,
           "Files fetched for clients of the socket.");
    metric(page, "daemon_failures_total", (double)counters->failures, "Requests on the socket that failed.");
}

static err *serve_hooks(void *argument)
{
    invocation *call = argument;
    arguments *given = call->arguments;
    const settings_values *values = &call->settings.values;
    return daemon_run(&(daemon_config){&values->worker, given->socket, values->data_directory},
                      &given->counters);
}

static err *serve(invocation *call)
{
    return keeper_during(&call->settings.values.archive, serve_hooks, call);
}

static err *run(invocation *call)
{
    return metrics_serve_during(call,
                                &(metered_job){((arguments *)call->arguments)->metrics, serve, describe});
}

const command daemon_command = {
    .name = "daemon",
    .group = "Archive",
    .summary = "run the hooks' worker in the foreground",
    .details = "The hooks start their own worker, except where the postmaster is PID 1, as in many "
               "containers. There, run this beside the server, as the same user and with the same settings. "
               "With SOCKET it also speaks WAL-G's daemon protocol, for the server in --pgdata. It tells "
               "systemd when it is ready, and feeds its watchdog.",
    .example = "daemon /run/wal-c/socket -D /var/lib/postgresql/18/main",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_WORKER | SETTINGS_CONNECTION,
    .opens_archive_itself = true,
    .run = run,
};
