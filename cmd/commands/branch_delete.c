#include "cmd/cli/command.h"
#include "cmd/cli/output.h"
#include "recovery/branch/delete.h"

static const option options[] = {
    {"NAME", 0, OPTION_TEXT, offsetof(branch_deletion, name), .positional = true, .required = true,
     .help = "the branch"},
    {"confirm", 0, OPTION_SWITCH, offsetof(branch_deletion, confirm), .help = "really delete it"},
    {"force", 0, OPTION_SWITCH, offsetof(branch_deletion, force),
     .help = "even if its server may be running, or a thin copy reads from it"},
    {0},
};

static err *run(invocation *call)
{
    const branch_deletion *request = call->arguments;
    deletion_totals totals;
    TRY(branch_delete(archive_main(call->archive), request, &totals));
    if (call->json)
        say_json(json_pack("{ss sb so so}", "name", request->name, "deleted", request->confirm, "objects",
                           json_u64(totals.objects), "size", json_u64(totals.bytes)),
                 0);
    else
        say("%s branch %s: %zu objects, %s.%s", request->confirm ? "Deleted" : "Would delete", request->name,
            totals.objects, format_size(totals.bytes).text,
            request->confirm ? "" : " Add --confirm to do it.");
    return NULL;
}

const command branch_delete_command = {
    .name = "branch delete",
    .group = "Branch",
    .summary = "delete a branch's WAL and backups",
    .details = "Removes all that the branch has stored, and nothing of its parent's. It is refused while the "
               "branch has children, is still being written, or is read by an unfinished directory. The "
               "server's own directory is left alone.",
    .example = "branch delete staging --confirm",
    .options = options,
    .arguments_size = sizeof(branch_deletion),
    .has_json = true,
    .run = run,
};
