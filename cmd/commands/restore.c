#include "cmd/commands/destination_options.h"
#include "cmd/commands/recovery_options.h"

static const option options[] = {
    DIRECTORY_ARGUMENT(ARGUMENT(request.server.place)),
    INSTANT_OPTIONS,
    START_OPTIONS,
    TARGET_OPTIONS,
    {"pause", 0, OPTION_SWITCH, ARGUMENT(pause),
     .help = "stay read-only at the target, until `wal-c promote`"},
    {"take-over", 0, OPTION_SWITCH, ARGUMENT(take_over),
     .help = "become the cluster even though there is a target"},
    {"replace-primary", 0, OPTION_SWITCH, ARGUMENT(request.server.replaces_primary),
     .help = "become the cluster even though its primary is alive"},
    {"as-copy", 0, OPTION_SWITCH, ARGUMENT(as_copy), .help = "make a copy even though there is none"},
    {"standby", 0, OPTION_SWITCH, ARGUMENT(standby), .help = "make a read replica that follows the archive"},
    {"follow-tail", 0, OPTION_SWITCH, ARGUMENT(request.server.upstream.follows_tail),
     .help = "and stays seconds behind, on what `wal-receive` stores"},
    {"primary", 0, OPTION_TEXT, ARGUMENT(request.server.upstream.primary), .value = "CONNINFO",
     .help = "stream from this server once the archive is caught up with"},
    {"slot", 0, OPTION_TEXT, ARGUMENT(request.server.upstream.slot), .value = "NAME",
     .help = "through this slot, created if need be"},
    {"only-database", 0, OPTION_LIST, ARGUMENT(request.server.only_databases), .value = "NAME",
     .help = "download no other database but postgres and the templates; may be repeated"},
    {"accept-gap", 0, OPTION_SWITCH, ARGUMENT(request.goal.accept_gap),
     .help = "recover up to missing WAL, and give up what follows it"},
    DESTINATION_OPTIONS(ARGUMENT(request.server.place)),
    {0},
};

const command restore_command = {
    .name = "restore",
    .group = "Recover",
    .summary = "rebuild a server, a past state or a replica from the archive",
    .details =
        "Picks the backup and timeline, proves that the WAL is unbroken up to the target, writes the "
        "files with every page checked, and configures recovery. With no target the result is the "
        "cluster, which archives into the same archive; that is refused while its primary is alive. With "
        "a target it is a copy, which never archives.",
    .example = "restore /nvme/pg --archive s3://bucket/prod --start",
    .options = options,
    .arguments_size = sizeof(recovery_arguments),
    .settings = SETTINGS_ENGINE | SETTINGS_WAITING,
    .has_json = true,
    .run = run_recovery,
};
