#include "cmd/report/branch_report.h"

#include "base/when.h"
#include "cmd/cli/output.h"
#include "cmd/report/recovery_report.h"
#include "recovery/branch/recipe.h"

void report_branch_server(const invocation *call, const restore_request *request,
                          const restore_result *result)
{
    const branch_recipe *recipe = request->server.recipe;
    report_recovery(call, request, result);
    if (call->json || result->state == SERVER_PLANNED)
        return;
    if (recipe->script_name)
        say("%s has succeeded. It hides nothing from this user, who can still read production's data in the "
            "archive.",
            recipe->script_name);
    if (recipe->ttl > 0)
        say("`wal-c expire` ends the branch, and removes its server, once it is %s old.",
            format_duration(recipe->ttl).text);
}

json_t *json_expired_branches(const branch_expiry *expiry)
{
    json_t *rows = json_array();
    VEC_EACH (branch, &expiry->due)
        json_array_append_new(
            rows, json_pack("{so so sb so so so sb}", "name", json_text(branch->name), "expires",
                            json_time(branch->expired), "keep", branch->kept_because != NULL, "reason",
                            json_text(branch->kept_because), "host", json_text(branch->server.host),
                            "directory", json_text(branch->server.data_directory), "remove_directory",
                            branch->removes_directory && !branch->kept_because));
    return rows;
}

static void say_expired(const expired_branch *branch, bool confirm)
{
    label when = format_when(branch->expired);
    AUTO_FREE char *place = server_place_describe(&branch->server);
    if (branch->kept_because) {
        say("Branch %s expired at %s, but stays: %s.", branch->name, when.text, branch->kept_because);
        return;
    }
    say("%s branch %s, which expired at %s.", confirm ? "Ended" : "Would end", branch->name, when.text);
    if (branch->removes_directory)
        say("%s its server on %s.", confirm ? "Removed" : "Would remove", place);
    else if (branch->leaves_directory)
        say("Its server on %s then stops by itself; there, `wal-c discard --give-up-wal` removes it.", place);
}

void say_expired_branches(const branch_expiry *expiry, bool confirm)
{
    VEC_EACH (branch, &expiry->due)
        say_expired(branch, confirm);
    if (expiry->due.count > 0 && !confirm)
        say("Add --confirm to do it. That may also free backups and WAL that only these branches keep.");
}
