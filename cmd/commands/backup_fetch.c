#include "backup/catalog/user_data.h"
#include "backup/unpack/handover.h"
#include "base/file.h"
#include "cmd/cli/command.h"
#include "cmd/cli/output.h"
#include "cmd/commands/destination_options.h"
#include "cmd/settings/wal_g.h"
#include "recovery/restore/files.h"

typedef struct {
    destination_request destination;
    const char *name, *user_data;
    bool implied;
} arguments;

static const option options[] = {
    DIRECTORY_ARGUMENT(offsetof(arguments, destination)),
    {"NAME", 0, OPTION_TEXT, offsetof(arguments, name), .positional = true,
     .help = "a name from backup-list, or LATEST"},
    {"target-user-data", 0, OPTION_TEXT, offsetof(arguments, user_data), .value = "JSON",
     .help = "instead of NAME: the backup that has this user data"},
    {"restore-spec", 0, OPTION_PATH, offsetof(arguments, destination.tablespace_spec), .value = "FILE",
     .help = "WAL-G's JSON file of tablespace locations; prefer -T"},
    {"restore-only", 0, OPTION_LIST, offsetof(arguments, destination.only.restore_only),
     .value = "DB[/TABLE],...",
     .help = "leave out all other tables; the result is a copy, which does not archive"},
    {"mask", 0, OPTION_TEXT, offsetof(arguments, destination.only.mask), .value = "PATTERN",
     .help = "only the files whose paths match, such as 'global/*'; no server can start on them"},
    {"reverse-unpack", 0, OPTION_SWITCH, offsetof(arguments, implied)},
    {"skip-redundant-tars", 0, OPTION_SWITCH, offsetof(arguments, implied)},
    DESTINATION_OPTIONS(offsetof(arguments, destination)),
    {0},
};

static err *choose_backup(const invocation *call, char **name)
{
    const arguments *given = call->arguments;
    const char *user_data = given->user_data ? given->user_data : call->settings.values.fetch_user_data;
    if (given->name && given->user_data)
        return err_new(ERR_INVALID, "give either a backup's name or --target-user-data");
    if (!given->name && !user_data)
        return err_hint(err_new(ERR_INVALID, "NAME is missing"), "give a name from backup-list, or LATEST");
    *name = str_copy(given->name);
    return *name ? NULL : user_data_find_name(call->archive, user_data, name);
}

static err *run(invocation *call)
{
    arguments *given = call->arguments;
    partial_request *only = &given->destination.only;
    AUTO_FREE char *name = NULL;
    TRY(choose_backup(call, &name));
    /* Scripts pass an empty mask to mean none. */
    only->mask = only->mask && *only->mask ? only->mask : NULL;
    given->destination.keeps_inside = only->mask != NULL;
    given->destination.shares_with_archive = called_as_wal_g();
    fetch_result result;
    instant began = clock_now();
    err *e = backup_fetch(call->archive, name, &given->destination, &result);
    if (!e)
        handover_to_server_user(given->destination.directory, began);
    const unpack_totals *totals = &result.totals;
    if (!e && only->mask && totals->files == 0)
        e = err_hint(
            err_new(ERR_INVALID, "no file of backup %s matches \"%s\"", result.backup.name, only->mask),
            "the pattern is for the whole path within the data directory, and * does not match a slash");
    bool is_partial = only->mask || dir_has(given->destination.directory, PARTIAL_FILE);
    double seconds = clock_elapsed() - call->started;
    if (!e && call->json)
        say_json(json_pack("{so so so so so sf sb}", "backup_name", json_text(result.backup.name),
                           "directory", json_text(given->destination.directory), "files",
                           json_u64(totals->files), "size", json_u64(totals->bytes), "downloaded",
                           json_u64(totals->downloaded), "seconds", seconds, "partial", is_partial),
                 0);
    else if (!e)
        say("Fetched %sbackup %s: %s in %zu files, %s downloaded, in %s (%s/s). No recovery is configured.",
            is_partial ? "ONLY A PART of " : "", result.backup.name, format_size(totals->bytes).text,
            totals->files, format_size(totals->downloaded).text, format_duration(seconds).text,
            format_size((uint64_t)((double)totals->bytes / seconds)).text);
    backup_info_free(&result.backup);
    return e;
}

const command backup_fetch_command = {
    .name = "backup-fetch",
    .group = "Recover",
    .summary = "fetch a backup's files only; prefer restore",
    .details = "Writes a backup's files, checked and synced, and nothing else, as WAL-G does. Prefer "
               "`restore`, which also configures recovery and keeps a copy from writing to the archive. Run "
               "as root, it gives the files to the directory's owner, or to postgres.",
    .example = "backup-fetch /nvme/pg LATEST",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_ENGINE,
    .has_json = true,
    .run = run,
};
