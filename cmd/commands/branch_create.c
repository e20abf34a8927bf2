#include "cmd/commands/destination_options.h"
#include "cmd/commands/recovery_options.h"

static const option options[] = {
    {"NAME", 0, OPTION_TEXT, ARGUMENT(request.server.new_branch), .positional = true, .required = true,
     .help = "letters, digits, hyphens and underscores"},
    DIRECTORY_ARGUMENT(ARGUMENT(request.server.place)),
    INSTANT_OPTIONS,
    START_OPTIONS,
    TARGET_OPTIONS,
    DESTINATION_OPTIONS(ARGUMENT(request.server.place)),
    {0},
};

const command branch_create_command = {
    .name = "branch create",
    .group = "Branch",
    .summary = "fork a writable server, with its own archive, from any point",
    .details = "Restores to the target, or to the end of the archive, as a server that archives under the "
               "parent's prefix but apart from its history. Nothing is copied in the store. --branch NAME "
               "then points any command at it; given here, it names the parent.",
    .example = "branch create staging /nvme/staging --to-time \"1 hour ago\" --start --listen-port 5433",
    .options = options,
    .arguments_size = sizeof(recovery_arguments),
    .settings = SETTINGS_ENGINE | SETTINGS_WAITING,
    .has_json = true,
    .run = run_recovery,
};
