#include "base/log.h"
#include "base/text.h"
#include "cmd/cli/command.h"
#include "cmd/settings/wal_g.h"
#include "postgres/pg_wal.h"
#include "recovery/configure/recovery_end.h"
#include "upkeep/mirror/keeper.h"
#include "wal/hooks/counted_push.h"
#include "wal/objects/other_files.h"

typedef struct {
    const char *path;
} arguments;

static const option options[] = {
    {"PATH", 0, OPTION_TEXT, offsetof(arguments, path), .positional = true, .required = true,
     .help = "the file to archive: %p"},
    {0},
};

static err *run(invocation *call)
{
    const char *path = ((arguments *)call->arguments)->path;
    if (called_as_wal_g() && wal_file_is_other(path))
        return other_file_push(&call->settings.values.archive, path);
    /* It is the first file that a promoted server offers. */
    if (text_ends_with(path, ".history")) {
        AUTO_FREE char *data_directory = wal_file_data_directory(path);
        log_and_free(LOG_WARNING, recovery_end_if_missed(data_directory));
    }
    call->settings.values.worker.start_keeper = keeper_start;
    return hook_push_counted(&call->settings.values.worker, path);
}

const command wal_push_command = {
    .name = "wal-push",
    .group = "Archive",
    .summary = "store a WAL file; for archive_command",
    .details = "Exits with 0 once the file is durably in the archive, and with 1 otherwise. It never "
               "overwrites, and refuses a segment whose records are damaged or unfinished.",
    .example = "wal-push %p",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_WORKER,
    .opens_archive_itself = true,
    .run = run,
};
