#include "backup/push/merge.h"

#include "cmd/cli/command.h"
#include "cmd/cli/output.h"
#include "upkeep/mirror/backup.h"

static const option options[] = {
    {"NAME", 0, OPTION_TEXT, offsetof(merge_request, name), .positional = true, .required = true,
     .help = "the newest backup of the chain, from backup-list, or LATEST"},
    {"scratch", 0, OPTION_PATH, offsetof(merge_request, scratch), .value = "DIR", .fallback = "/var/tmp",
     .help = "where a chain that WAL-G wrote, or one in lzma, is unpacked first"},
    {0},
};

static void say_result(const invocation *call, const merge_result *result)
{
    const backup_info *backup = &result->backup;
    double seconds = clock_elapsed() - call->started;
    if (call->json)
        say_json(json_pack("{so so sb so so so sf}", "backup_name", json_text(backup->name), "merged",
                           json_text(result->merged), "unchanged", result->member_count == 0, "links",
                           json_u64(result->member_count), "size", json_u64(backup->size), "stored_size",
                           json_u64(backup->stored_size), "seconds", seconds),
                 0);
    else if (result->member_count == 0)
        say("There is nothing to merge: %s is a full backup already.", backup->name);
    else if (result->member_count == 1)
        say("WAL-G's full backup %s has gained an index, in %s.", backup->name,
            format_duration(seconds).text);
    else
        say("Merged %zu backups into the full backup %s: %s, stored as %s, in %s. The chain stays until it "
            "expires.",
            result->member_count, backup->name, format_size(backup->size).text,
            format_size(backup->stored_size).text, format_duration(seconds).text);
}

static err *run(invocation *call)
{
    merge_result result;
    err *e = backup_merge(call->archive, call->arguments, &result);
    if (!e && result.member_count > 1)
        mirrors_pass_on(call->archive);
    if (!e)
        say_result(call, &result);
    merge_result_free(&result);
    return e;
}

const command merge_command = {
    .name = "merge",
    .group = "Back up",
    .summary = "turn a chain of incrementals into a new full backup",
    .details =
        "Reads the chain from the archive, checks every page, and stores it as a full backup of the same "
        "moment. The database is not touched, and any host can run it. Restores and later incrementals "
        "prefer the result. A full backup of WAL-G's just gains an index.",
    .example = "merge LATEST",
    .options = options,
    .arguments_size = sizeof(merge_request),
    .settings = SETTINGS_NICE | SETTINGS_ENGINE,
    .has_json = true,
    .run = run,
};
