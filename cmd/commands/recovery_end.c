#include "recovery/configure/recovery_end.h"
#include "base/path.h"
#include "cmd/cli/command.h"

typedef struct {
    const char *directory;
} arguments;

static const option options[] = {
    {"DIR", 0, OPTION_PATH, offsetof(arguments, directory), .positional = true,
     .help = "the data directory (default: the current one)"},
    {0},
};

static err *run(invocation *call)
{
    const arguments *given = call->arguments;
    AUTO_FREE char *directory = path_absolute(given->directory ? given->directory : ".");
    return recovery_end(directory);
}

const command recovery_end_command = {
    .name = "recovery-end",
    .group = "Archive",
    .summary = "remove what only a recovery needed; for recovery_end_command",
    .details = "A server that wal-c has made runs this by itself when it is promoted. It removes the "
               "recovery's target, the connection to the old primary, and a copy's key to the archive.",
    .example = "recovery-end",
    .options = options,
    .arguments_size = sizeof(arguments),
    .ignores_settings = true,
    .run = run,
};
