#include "backup/catalog/user_data.h"
#include "backup/unpack/handover.h"
#include "cmd/cli/command.h"
#include "cmd/cli/output.h"
#include "cmd/commands/destination_options.h"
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
    const arguments *given = call->arguments;
    AUTO_FREE char *name = NULL;
    TRY(choose_backup(call, &name));
    fetch_result result;
    instant began = clock_now();
    err *e = backup_fetch(call->archive, name, &given->destination, &result);
    if (!e)
        handover_to_server_user(given->destination.directory, began);
    const unpack_totals *totals = &result.totals;
    double seconds = clock_elapsed() - call->started;
    if (!e && call->json)
        say_json(json_pack("{so so so so so sf}", "backup_name", json_text(result.backup.name), "directory",
                           json_text(given->destination.directory), "files", json_u64(totals->files), "size",
                           json_u64(totals->bytes), "downloaded", json_u64(totals->downloaded), "seconds",
                           seconds),
                 0);
    else if (!e)
        say("Fetched backup %s: %s in %zu files, %s downloaded, in %s (%s/s). No recovery is configured.",
            result.backup.name, format_size(totals->bytes).text, totals->files,
            format_size(totals->downloaded).text, format_duration(seconds).text,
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
