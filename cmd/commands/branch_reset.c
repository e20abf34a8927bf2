#include "cmd/cli/output.h"
#include "cmd/commands/branch_options.h"
#include "cmd/report/branch_report.h"
#include "cmd/report/recovery_report.h"
#include "recovery/branch_server/reset.h"
#include "recovery/scratch/access.h"

typedef struct {
    branch_arguments branch; /* first, for the shared options */
    branch_reset reset;
    bool confirm;
} arguments;

static const option options[] = {
    {"NAME", 0, OPTION_TEXT, ARGUMENT(request.server.new_branch), .positional = true, .required = true,
     .help = "the branch"},
    {"DIR", 0, OPTION_PATH, ARGUMENT(request.server.place.directory), .positional = true,
     .help = "an empty or new directory (default: the one that its server has on this host)"},
    {"to-newest", 0, OPTION_SWITCH, offsetof(arguments, reset.to_newest),
     .help = "fork again at the parent's newest state, instead of going back to the fork"},
    {"confirm", 0, OPTION_SWITCH, offsetof(arguments, confirm), .help = "really reset it"},
    {"force", 0, OPTION_SWITCH, offsetof(arguments, reset.force),
     .help = "even if a server elsewhere may be running, or a thin copy reads from it"},
    RECIPE_OPTIONS,
    PORT_OPTION(ARGUMENT(request.server.changes)),
    SET_OPTIONS(ARGUMENT(request.server.changes)),
    PROGRAMS_OPTION,
    {0},
};

static void report_plan(const invocation *call, const restore_request *request, lsn fork)
{
    const arguments *given = call->arguments;
    const new_server *server = &request->server;
    if (call->json)
        say_json(json_pack("{so ss so so}", "name", json_text(server->new_branch), "state", "planned",
                           "directory", json_text(server->place.directory), "end_lsn", json_lsn(fork)),
                 0);
    else
        say("Would throw away all that branch %s has written, and make its server in %s again from %s, at "
            "LSN %s. "
            "Add --confirm to do it.",
            server->new_branch, server->place.directory,
            given->reset.to_newest ? "its parent's newest state" : "its fork", format_lsn(fork).text);
}

static err *reset(invocation *call, restore_request *request)
{
    const arguments *given = call->arguments;
    lsn fork = 0;
    TRY(branch_reset_check(&given->reset, request, &fork));
    if (!given->confirm) {
        report_plan(call, request, fork);
        return NULL;
    }
    restore_result result;
    err *e = branch_reset_run(&given->reset, request, announce_plan, &result);
    if (!e)
        report_branch_server(call, request, &result);
    restore_result_free(&result);
    return e;
}

static err *run(invocation *call)
{
    arguments *given = call->arguments;
    restore_request *request = &given->branch.recovery.request;
    /* A variable or a settings file must not move the script to another database than it had. */
    AUTO_FREE char *database =
        way_in_database_of(&(connection_config){settings_text_from(&call->settings, "dbname", FROM_FLAG)});
    AUTO_RECIPE branch_recipe recipe = {.database = database};
    TRY(read_recipe_options(&given->branch, &recipe));
    given->branch.recovery.start = true;
    request->server.may_download_first = true;
    err *e = branch_reset_begin(archive_main(call->archive), &given->reset, &recipe, request);
    given->branch.recovery.thin = request->server.data == DATA_THIN;
    given->branch.recovery.instant = request->server.data == DATA_INSTANT;
    if (!e)
        e = with_recovery_request(call, reset);
    e = err_wrap(e, "reset branch %s", request->server.new_branch);
    branch_reset_free(&given->reset);
    return e;
}

const command branch_reset_command = {
    .name = "branch reset",
    .group = "Branch",
    .summary = "throw away a branch's changes, and start it again",
    .details =
        "Removes the branch's server, WAL and backups, and makes and starts the server again as `branch "
        "create` "
        "did: with the same directory, port, settings and --after-start script, unless you give others. Its "
        "time to live begins again.",
    .example = "branch reset staging --to-newest --confirm",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_ENGINE | SETTINGS_WAITING,
    .has_json = true,
    .run = run,
};
