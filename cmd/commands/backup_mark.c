#include "cmd/cli/command.h"
#include "cmd/cli/output.h"
#include "upkeep/retention/mark.h"

typedef struct {
    const char *name;
    bool impermanent;
} mark_arguments;

static const option options[] = {
    {"NAME", 0, OPTION_TEXT, offsetof(mark_arguments, name), .positional = true, .required = true,
     .help = "the backup, or LATEST"},
    {"impermanent", 'i', OPTION_SWITCH, offsetof(mark_arguments, impermanent), .help = "take the mark off"},
    {0},
};

static err *run(invocation *call)
{
    const mark_arguments *arguments = call->arguments;
    AUTO_STRINGS strings affected = {0};
    TRY(backup_mark(call->archive, arguments->name, !arguments->impermanent, &affected));
    if (call->json) {
        say_json(
            json_pack("{sb so}", "is_permanent", !arguments->impermanent, "backups", json_strings(&affected)),
            0);
        return NULL;
    }
    VEC_EACH (name, &affected)
        say("%s is %s.", *name, arguments->impermanent ? "not permanent" : "permanent");
    return NULL;
}

const command backup_mark_command = {
    .name = "backup-mark",
    .group = "Back up",
    .summary = "make a backup permanent, or take the mark off",
    .details =
        "`expire` and `delete` keep a permanent backup, with the WAL that makes it consistent. Marking an "
        "incremental marks the backups that it builds on too; taking the mark off affects one backup.",
    .example = "backup-mark LATEST",
    .options = options,
    .arguments_size = sizeof(mark_arguments),
    .has_json = true,
    .run = run,
};
