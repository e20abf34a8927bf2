#include "cmd/commands/branch_options.h"
#include "cmd/commands/destination_options.h"
#include "cmd/report/branch_report.h"
#include "cmd/report/recovery_report.h"
#include "recovery/branch_server/make.h"
#include "recovery/scratch/access.h"

static const option options[] = {
    {"NAME", 0, OPTION_TEXT, ARGUMENT(request.server.new_branch), .positional = true, .required = true,
     .help = "letters, digits, hyphens and underscores"},
    DIRECTORY_ARGUMENT(ARGUMENT(request.server.place)),
    INSTANT_OPTIONS,
    START_OPTIONS,
    RECIPE_OPTIONS,
    TARGET_OPTIONS,
    DESTINATION_OPTIONS(ARGUMENT(request.server.place)),
    {0},
};

static err *create(invocation *call, restore_request *request)
{
    restore_result result;
    err *e = branch_server_make(call->archive, request, announce_plan, &result);
    if (!e)
        report_branch_server(call, request, &result);
    restore_result_free(&result);
    return e;
}

static err *run(invocation *call)
{
    branch_arguments *given = call->arguments;
    AUTO_FREE char *database = way_in_database_of(&call->settings.values.connection);
    /* The settings leave this variable to libpq, which never sees it on the way to the branch. */
    const char *variable = getenv("PGDATABASE");
    if (!database && variable && *variable)
        database = str_copy(variable);
    AUTO_RECIPE branch_recipe recipe = {.database = database};
    TRY(read_recipe_options(given, &recipe));
    if (recipe.script_name && call->refuses_start)
        return err_new(ERR_INVALID, "--after-start starts the server, so it excludes --no-start");
    given->recovery.request.server.may_download_first = given->recovery.thin;
    given->recovery.start |= recipe.script_name != NULL;
    return with_recovery_request(call, create);
}

const command branch_create_command = {
    .name = "branch create",
    .group = "Branch",
    .summary = "fork a writable server, with its own archive, from any point",
    .details = "Restores to the target, or to the end of the archive, as a server that archives under the "
               "parent's prefix but apart from its history. Nothing is copied in the store. --branch NAME "
               "then points any command at it; given here, it names the parent. -d names the database in "
               "which the --after-start script begins. Masking hides data from the server's clients only: "
               "whoever can make the branch can read the archive.",
    .example = "branch create staging /nvme/staging --to-time \"1 hour ago\" --start --listen-port 5433",
    .options = options,
    .arguments_size = sizeof(branch_arguments),
    .settings = SETTINGS_ENGINE | SETTINGS_WAITING,
    .has_json = true,
    .run = run,
};
