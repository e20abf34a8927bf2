#include "recovery/discard/discard.h"

#include "cmd/cli/command.h"
#include "cmd/cli/output.h"

static const option options[] = {
    {"DIR", 0, OPTION_PATH, offsetof(discard_request, directory), .positional = true, .required = true,
     .help = "the data directory of a copy or of a branch's server"},
    {"dry-run", 0, OPTION_SWITCH, offsetof(discard_request, dry_run),
     .help = "say what would be removed, and stop and remove nothing"},
    {"give-up-wal", 0, OPTION_SWITCH, offsetof(discard_request, give_up_wal),
     .help = "go ahead even if it holds WAL that was never archived"},
    {0},
};

static void report(const discard_request *request, const discard_result *result)
{
    const char *removed = request->dry_run ? "Would remove" : "Removed";
    if (result->was_running)
        say("%s the server.", request->dry_run ? "Would stop" : "Stopped");
    VEC_EACH (place, &result->places)
        say("%s %s.", removed, *place);
    say("%s %s.", removed, result->directory);
    if (result->branch)
        say("Branch %s stays in the archive until `wal-c branch delete %s`.", result->branch, result->branch);
}

static err *run(invocation *call)
{
    const discard_request *request = call->arguments;
    discard_result result;
    cancel_on_signals();
    err *e = discard(request, &result);
    if (!e && call->json)
        say_json(json_pack("{so so sb so sb}", "directory", json_text(result.directory), "branch",
                           json_text(result.branch), "was_running", result.was_running, "outside",
                           json_strings(&result.places), "removed", !request->dry_run),
                 0);
    else if (!e)
        report(request, &result);
    discard_result_free(&result);
    return e;
}

const command discard_command = {
    .name = "discard",
    .group = "Recover",
    .summary = "stop and remove a copy or a branch's server",
    .details =
        "Stops the server and removes its data directory, tablespaces and WAL directory. A branch's last "
        "WAL is archived first. It refuses the cluster, a standby, a copy that has since been set up to "
        "archive, and any directory that wal-c did not make. It needs no archive, but tries to give up the "
        "hold of a thin copy.",
    .example = "discard /nvme/copy",
    .options = options,
    .arguments_size = sizeof(discard_request),
    .has_json = true,
    .ignores_settings = true,
    .run = run,
};
