#include "base/path.h"
#include "cmd/cli/command.h"
#include "wal/hooks/tablespace_guard.h"

typedef struct {
    const char *name;
} arguments;

static const option options[] = {
    {"NAME", 0, OPTION_TEXT, offsetof(arguments, name), .positional = true, .required = true,
     .help = "the WAL file that the server asks for: %f"},
    {0},
};

static err *run(invocation *call)
{
    const arguments *given = call->arguments;
    AUTO_FREE char *directory = path_absolute(".");
    return tablespace_guard_streamed(directory, given->name, false);
}

const command place_tablespaces_command = {
    .name = "place-tablespaces",
    .group = "Archive",
    .summary = "keep a standby's new tablespaces apart; for restore_command",
    .details =
        "A clone that streams on its primary's host and has no archive runs this by itself, in its data "
        "directory. It does for tablespaces what wal-fetch would do, and fetches nothing.",
    .example = "place-tablespaces %f",
    .options = options,
    .arguments_size = sizeof(arguments),
    .ignores_settings = true,
    .run = run,
};
