#include "cmd/cli/command.h"
#include "cmd/cli/output.h"
#include "recovery/branch/delete.h"
#include "upkeep/mirror/branches.h"

static const option options[] = {
    {"NAME", 0, OPTION_TEXT, offsetof(branch_deletion, name), .positional = true, .required = true,
     .help = "the branch"},
    {"confirm", 0, OPTION_SWITCH, offsetof(branch_deletion, confirm), .help = "really delete it"},
    {"force", 0, OPTION_SWITCH, offsetof(branch_deletion, force),
     .help = "even if its server may be running, or a thin copy reads from it"},
    {0},
};

/* The first archive has judged whether the branch is in use. An earlier run may have left it only in a
 * mirror. */
static err *delete_everywhere(archive *main, const branch_deletion *request, deletion_totals *totals)
{
    mirror_set mirrors;
    branch_deletion judged = *request;
    err *failure = NULL;
    TRY(branch_check_name(request->name));
    err *absence = branch_delete(main, request, totals);
    if (absence && !err_is(absence, ERR_INVALID))
        return absence;
    judged.force |= !absence;
    failure = archive_mirrors(main, &mirrors);
    for (size_t i = 0; i < mirrors.count; i++) {
        deletion_totals there = {0};
        bool had_it = false;
        mirror *m = mirrors.items[i];
        err *e = mirror_is_failover(m) ? NULL : mirror_delete_branch(m, &judged, &there, &had_it);
        absence = err_ignore_if(had_it || e, absence);
        failure = err_first(failure,
                            err_hint(err_wrap(e, "the mirror %s may still have the branch", mirror_name(m)),
                                     "run the same command again when the mirror is back"));
        totals->objects += there.objects;
        totals->bytes += there.bytes;
    }
    return err_first(absence, failure);
}

static err *run(invocation *call)
{
    const branch_deletion *request = call->arguments;
    deletion_totals totals;
    TRY(delete_everywhere(archive_main(call->archive), request, &totals));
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
    .details = "Removes all that the branch has stored, in the mirrors too, and nothing of its parent's. It "
               "is refused while the "
               "branch has children, is still being written, or is read by an unfinished directory. The "
               "server's own directory is left alone.",
    .example = "branch delete staging --confirm",
    .options = options,
    .arguments_size = sizeof(branch_deletion),
    .has_json = true,
    .run = run,
};
