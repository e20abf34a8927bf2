#include "backup/setup/init.h"
#include "base/log.h"
#include "base/text.h"
#include "cmd/command.h"
#include "cmd/output.h"

static const option options[] = {
    {"archive-timeout", 0, OPTION_DURATION, offsetof(init_request, archive_timeout), .value = "TIME",
     .help = "the longest that commits stay unarchived (default: the server's own, or 60s)"},
    {"force", 0, OPTION_SWITCH, offsetof(init_request, force),
     .help = "replace another archive_command, or the archive in the settings file"},
    {0},
};

static void say_result(const invocation *call, const init_result *result)
{
    const store_config *where = &call->settings.values.archive.store;
    AUTO_FREE char *directory = text_shell_word(result->data_directory);
    say("Saved the settings in %s", call->settings.file);
    say("Set archive_command = %s", result->archive_command);
    say("Set archive_timeout = %u s", result->archive_timeout);
    if (result->replaced_command)
        say("Replaced %s", result->replaced_command);
    say("\nKeep a copy of %s off this node. A restore needs what it holds:", call->settings.file);
    say("the archive's address, %s%s.", where->location,
        *where->location == '/' ? ""
                                : ", and credentials for it (a key in that file, or a role on the new node)");
    const keyring_config *keys = &call->settings.values.archive.encryption;
    if (keys->key || keys->key_path)
        say("Nothing can be restored without the encryption key, in %s.",
            keys->key ? "that file too" : keys->key_path);
    if (!settings_have_retention(&call->settings))
        say("\nNothing is deleted until there is a retention policy. Add a line such as `keep-window = 14d` "
            "to\n"
            "that file, and run `wal-c expire --confirm` daily.");
    if (result->needs_restart)
        say("\nA restart is needed before archiving begins:\n  pg_ctl restart -D %s    (or through its "
            "service)",
            directory);
    else
        say("\nNo restart is needed.");
    say("Then prove it, and take the first backup:\n  wal-c check\n  wal-c backup-push %s", directory);
}

static err *run(invocation *call)
{
    const settings *s = &call->settings;
    AUTO_BUF buf saved = {0};
    settings_export(s, true, &saved);
    init_request *request = call->arguments;
    request->connection = s->values.connection;
    request->data_directory = s->values.data_directory;
    request->settings_path = s->file;
    request->settings = &saved;
    request->previous_location = s->file_location;

    init_result result;
    err *e = init_archiving(call->archive, request, &result);
    if (!e && s->values.archive.store.s3.aws.session_token)
        log_warning("the saved credentials are temporary, and archiving stops when they expire");
    if (!e && call->json)
        say_json(json_pack("{so so si sb}", "settings_file", json_text(s->file), "archive_command",
                           json_text(result.archive_command), "archive_timeout", result.archive_timeout,
                           "needs_restart", result.needs_restart),
                 0);
    else if (!e)
        say_result(call, &result);
    init_result_free(&result);
    return e;
}

const command init_command = {
    .name = "init",
    .group = "Set up",
    .summary = "point a server at an archive",
    .details =
        "Checks that the archive can be written, saves the settings in force to a private file, and sets the "
        "server's archive_mode, archive_command and archive_timeout. Run it on the server's host, as the "
        "server's user.",
    .example = "init --archive s3://bucket/prod",
    .options = options,
    .arguments_size = sizeof(init_request),
    .settings = SETTINGS_CONNECTION,
    .has_json = true,
    .creates_settings = true,
    .tries_the_store = true,
    .run = run,
};
