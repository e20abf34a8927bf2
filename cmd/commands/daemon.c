#include "cmd/command.h"
#include "wal/worker/serve.h"

static const option options[] = {{0}};

static err *run(invocation *call)
{
    return worker_run_daemon(&call->settings.values.worker);
}

const command daemon_command = {
    .name = "daemon",
    .group = "Archive",
    .summary = "run the hooks' worker in the foreground",
    .details = "The hooks start their own worker, except where the postmaster is PID 1, as in many "
               "containers. There, "
               "run this beside the server, as the same user and with the same settings.",
    .example = "daemon --config /etc/wal-c.conf",
    .options = options,
    .settings = SETTINGS_WORKER,
    .opens_archive_itself = true,
    .run = run,
};
