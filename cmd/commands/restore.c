#include "backup/restore/restore.h"
#include "base/text.h"
#include "cmd/command.h"
#include "cmd/commands/destination_options.h"
#include "cmd/output.h"

#define AT(field) offsetof(restore_request, field)

static const option options[] = {
    DIRECTORY_ARGUMENT(AT(destination)),
    {"start", 0, OPTION_SWITCH, AT(start), .help = "start the server, and return when it has recovered"},
    {"listen-port", 0, OPTION_NUMBER, AT(listen_port), .value = "N", .min = 1, .max = 65535,
     .help = "the restored server's port (default: the old one's)"},
    {"pg-bin", 0, OPTION_PATH, AT(programs), .value = "DIR",
     .help = "where pg_ctl is (default: search for it)"},
    {"as-copy", 0, OPTION_SWITCH, AT(as_copy), .help = "make a copy, which never writes to the archive"},
    {"backup", 0, OPTION_TEXT, AT(backup), .value = "NAME",
     .help = "start from this backup (default: the best one)"},
    {"accept-gap", 0, OPTION_SWITCH, AT(accept_gap),
     .help = "recover up to missing WAL, and give up what follows it"},
    DESTINATION_OPTIONS(AT(destination)),
    {0},
};

static void say_as_json(const restore_result *result, double seconds)
{
    const last_commit *commit = &result->commit;
    json_t *last = commit->found ? json_pack("{ss so}", "time", format_instant(commit->time).text, "lsn",
                                             json_lsn(commit->position))
                                 : json_null();
    say_json(json_pack("{so so ss sb si so so so so so sf}", "directory", json_text(result->directory),
                       "backup_name", json_text(result->backup), "role", result->is_copy ? "copy" : "cluster",
                       "started", result->started, "timeline", result->timeline, "last_commit", last,
                       "not_restored", json_strings(&result->missing), "files",
                       json_u64(result->totals.files), "size", json_u64(result->totals.bytes), "downloaded",
                       json_u64(result->totals.downloaded), "seconds", seconds),
             0);
}

static void say_as_text(const invocation *call, const restore_result *result, double seconds)
{
    const char *location = store_location(call->archive->store);
    const last_commit *commit = &result->commit;
    say("Restored %s from backup %s: %s, %s downloaded, in %s.", result->directory, result->backup,
        format_size(result->totals.bytes).text, format_size(result->totals.downloaded).text,
        format_duration(seconds).text);
    if (result->is_copy)
        say("This is a copy: it never writes to %s, and its subscriptions are held back.", location);
    else
        say("This is the cluster: it %s to %s.", result->started ? "archives" : "will archive", location);
    if (commit->found)
        say("Last commit %s: %s at LSN %s.", result->started ? "recovered" : "to recover",
            format_instant_as(commit->time, "%F %T+00").text, format_lsn(commit->position).text);
    else
        say("There is no commit in the WAL since LSN %s.", format_lsn(commit->searched_from).text);
    VEC_EACH (note, &result->missing)
        say("Not restored: %s.", *note);
    AUTO_FREE char *directory = text_shell_word(result->directory);
    if (result->started)
        say("The server is running on port %s, on timeline %u.", result->port.text, result->timeline);
    else
        say("%s it with: pg_ctl start -D %s",
            result->is_copy ? "Start" : "Make sure that the old primary is down, then start", directory);
}

static err *run(invocation *call)
{
    AUTO_BUF buf saved = {0};
    AUTO_STRINGS strings variables = {0};
    settings_export(&call->settings, false, &saved);
    settings_variables_in_use(&variables);
    restore_request *request = call->arguments;
    request->saved_settings = &saved;
    request->hidden_variables = &variables;
    request->connection = call->settings.values.connection;
    request->wal_timeout = call->settings.values.wal_timeout;

    restore_result result;
    err *e = restore(call->archive, request, &result);
    if (!e && call->json)
        say_as_json(&result, clock_elapsed() - call->started);
    else if (!e)
        say_as_text(call, &result, clock_elapsed() - call->started);
    restore_result_free(&result);
    return e;
}

const command restore_command = {
    .name = "restore",
    .group = "Recover",
    .summary = "rebuild a server from the archive",
    .details = "Picks a backup, proves that the WAL after it is unbroken, writes the files with every page "
               "checked, and "
               "configures recovery to the end of the archive. The result is the cluster, which archives "
               "into the same "
               "archive, unless --as-copy is given.",
    .example = "restore /nvme/pg --archive s3://bucket/prod --start",
    .options = options,
    .arguments_size = sizeof(restore_request),
    .settings = SETTINGS_ENGINE | SETTINGS_WAITING,
    .has_json = true,
    .run = run,
};
