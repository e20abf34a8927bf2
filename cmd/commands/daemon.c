#include "wal/daemon/daemon.h"
#include "cmd/command.h"

static const option options[] = {
    {"SOCKET", 0, OPTION_PATH, offsetof(daemon_config, socket), .positional = true,
     .help = "also serve wal-c-client, or WAL-G's client, on this socket"},
    {0},
};

static err *run(invocation *call)
{
    daemon_config *config = call->arguments;
    daemon_counters counters = {0};
    config->worker = &call->settings.values.worker;
    config->data_directory = call->settings.values.data_directory;
    return daemon_run(config, &counters);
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
    .arguments_size = sizeof(daemon_config),
    .settings = SETTINGS_WORKER | SETTINGS_CONNECTION,
    .opens_archive_itself = true,
    .run = run,
};
