#include "base/log.h"
#include "cmd/cli/command.h"
#include "cmd/cli/output.h"

static const option options[] = {{0}};

static void say_table(const branch_records *branches)
{
    static const char *const headings[] = {"name",     "parent",      "timeline",
                                           "fork_lsn", "backup_name", "created"};
    table t = {.columns = COUNT_OF(headings)};
    for (size_t i = 0; i < COUNT_OF(headings); i++)
        table_add(&t, "%s", headings[i]);
    VEC_EACH (branch, branches) {
        table_add(&t, "%s", branch->name);
        table_add(&t, "%s", branch->parent ? branch->parent : "-");
        table_add(&t, "%u", history_timeline(&branch->inherited));
        table_add(&t, "%s", format_lsn(branch_fork(branch)).text);
        table_add(&t, "%s", branch->backup);
        table_add(&t, "%s", format_instant_as(branch->created, "%FT%TZ").text);
    }
    table_say(&t);
    strings_free(&t.cells);
}

static err *run(invocation *call)
{
    archive *main = archive_main(call->archive);
    cluster_identity owner;
    AUTO_BRANCH_RECORDS branch_records branches = {0};
    TRY(archive_owner(main, &owner));
    TRY(branch_records_list(archive_store(main), &branches));
    if (call->json) {
        json_t *rows = json_array();
        VEC_EACH (branch, &branches)
            json_array_append_new(rows, json_branch(branch));
        say_json(rows, 0);
    } else if (branches.count > 0) {
        say_table(&branches);
    } else {
        log_info("%s has no branches", archive_location(main));
    }
    return NULL;
}

const command branch_list_command = {
    .name = "branch list",
    .group = "Branch",
    .summary = "list the branches",
    .details = "Lists each branch with its parent and the point at which it forked. `status` draws them.",
    .example = "branch list",
    .options = options,
    .has_json = true,
    .run = run,
};
