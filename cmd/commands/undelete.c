#include "upkeep/versions/undelete.h"

#include "base/when.h"
#include "cmd/cli/command.h"
#include "cmd/cli/output.h"

#define MOST_NAMED 20

static const option options[] = {
    {"confirm", 0, OPTION_SWITCH, offsetof(undelete_request, confirm),
     .help = "really do it; without this, only show the plan"},
    {"discard-newer", 0, OPTION_SWITCH, offsetof(undelete_request, discards_newer),
     .help = "also hide all that has been written since, newer WAL included"},
    {0},
};

static void say_names(const char *heading, const strings *names)
{
    if (names->count > 0)
        say("%s", heading);
    for (size_t i = 0; i < MIN(names->count, MOST_NAMED); i++)
        say("  %s", names->items[i]);
    if (names->count > MOST_NAMED)
        say("  and %zu more, which --json lists", names->count - MOST_NAMED);
}

static void say_newer(const undelete_result *result)
{
    say_names("These records and holds steer wal-c, and lose any change that you made to them since then:",
              &result->older_records);
    say_names("These branches were begun anew since then, and stay as they are:", &result->remade_branches);
    if (result->newer > 0)
        say("%zu objects that were written since then stay.", result->newer);
    say_names(
        "These of them steer wal-c. Read them with `wal-c st cat`, and remove any that an intruder wrote:",
        &result->newer_records);
}

static void say_result(const invocation *call, const undelete_result *result)
{
    bool confirm = ((const undelete_request *)call->arguments)->confirm;
    label when = format_when(call->settings.values.archive.store.as_of);
    if (result->deleted + result->overwritten + result->hidden == 0) {
        say("%s has all that it had at %s.", archive_location(call->archive), when.text);
        say_newer(result);
        return;
    }
    say("%s %s back as of %s:", confirm ? "Put" : "Would put", archive_location(call->archive), when.text);
    say("  %zu deleted and %zu overwritten objects, %s, of %zu backups and %zu WAL files", result->deleted,
        result->overwritten, format_size(result->bytes).text, result->backups, result->wal_files);
    if (result->hidden > 0)
        say("  %zu later objects are hidden, and stay as old versions", result->hidden);
    say_newer(result);
    say("%s", confirm ? "Next, run `wal-c verify`." : "Add --confirm to do it.");
}

static err *run(invocation *call)
{
    const undelete_request *request = call->arguments;
    instant when = call->settings.values.archive.store.as_of;
    if (!when)
        return err_hint(err_new(ERR_INVALID, "undelete needs the time to go back to"), "give --as-of TIME");
    undelete_result result;
    err *e = undelete(call->archive, request, &result);
    if (!e && call->json)
        say_json(json_pack("{sb so so so so so so so so so so so}", "done", request->confirm, "as_of",
                           json_time(when), "deleted", json_u64(result.deleted), "overwritten",
                           json_u64(result.overwritten), "size", json_u64(result.bytes), "backups",
                           json_u64(result.backups), "wal_files", json_u64(result.wal_files), "hidden",
                           json_u64(result.hidden), "newer", json_u64(result.newer), "newer_records",
                           json_strings(&result.newer_records), "older_records",
                           json_strings(&result.older_records), "remade_branches",
                           json_strings(&result.remade_branches)),
                 0);
    else if (!e)
        say_result(call, &result);
    undelete_result_free(&result);
    return e;
}

const command undelete_command = {
    .name = "undelete",
    .group = "Recover",
    .summary = "put an archive in a versioned bucket back as it was",
    .details =
        "Copies each object that was deleted or overwritten after --as-of back into place, inside the "
        "store. WAL and backups that arrived later come back or stay too. No version is removed. Without "
        "--as-of it looks for the time at which the harm began, and names it.",
    .example = "undelete --as-of '2026-01-31 09:30' --confirm",
    .options = options,
    .arguments_size = sizeof(undelete_request),
    .has_json = true,
    .run = run,
};
