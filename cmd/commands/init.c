#include "base/log.h"
#include "base/text.h"
#include "cmd/cli/output.h"
#include "cmd/report/policy_report.h"
#include "cmd/settings/config_places.h"
#include "cmd/settings/saved_settings.h"
#include "postgres/debian.h"
#include "postgres/postmaster.h"
#include "postgres/server.h"
#include "upkeep/mirror/release.h"
#include "upkeep/mirror/set_up.h"
#include "upkeep/setup/place.h"
#include "upkeep/setup/settings_file.h"

typedef struct {
    init_request request;
    const char *upgraded_from;
} arguments;

static const option options[] = {
    {"archive-timeout", 0, OPTION_DURATION, offsetof(arguments, request.archive_timeout), .value = "TIME",
     .help = "the longest that commits stay unarchived (default: the server's own, or 60s)"},
    {"force", 0, OPTION_SWITCH, offsetof(arguments, request.force),
     .help = "replace another archive_command, or move the server to another archive"},
    {"upgraded-from", 0, OPTION_LOCATION, offsetof(arguments, upgraded_from), .value = "URL",
     .help =
         "the archive from before a major upgrade (default: the one that the old server's settings name)"},
    {"unrelated", 0, OPTION_SWITCH, offsetof(arguments, request.unrelated),
     .help = "record no such archive, since this cluster is not an upgrade of one"},
    {0},
};

static void say_next_steps(const init_place *place, const init_result *result)
{
    AUTO_FREE char *directory = text_shell_word(result->data_directory);
    AUTO_FREE char *restart = server_command(result->data_directory, "restart");
    AUTO_CLUSTER debian_cluster cluster;
    bool is_debians = debian_cluster_of(result->data_directory, &cluster);
    if (result->needs_restart)
        say("\nA restart is needed before archiving begins:\n  %s%s", restart,
            text_starts_with(restart, "pg_ctl ") ? "    (or through its service)" : "");
    else
        say("\nNo restart is needed.");
    say("Then prove it, and take the first backup:");
    if (place->is_own && is_debians)
        say("  wal-c check --cluster %s\n  wal-c backup-push --cluster %s", cluster.title, cluster.title);
    else
        say("  wal-c check%s%s\n  wal-c backup-push %s", place->is_own ? " -D " : "",
            place->is_own ? directory : "", directory);
}

static const char *remark_on(const char *setting)
{
    if (text_equal(setting, "max_logical_replication_workers"))
        return "    (subscriptions are off)";
    if (text_equal(setting, "shared_preload_libraries"))
        return "    (may lack libraries with workers; set it to the original's, and do not reset it)";
    return text_equal(setting, "max_worker_processes") ? "    (no background jobs or parallel queries)" : "";
}

static void say_quiet_settings(const conf_settings *quiet)
{
    if (quiet->count == 0)
        return;
    say("\nThis server was made as a copy, and postgresql.auto.conf still has settings that keep one quiet:");
    VEC_EACH (setting, quiet)
        say("  %s = '%s'%s", setting->name, setting->value, remark_on(setting->name));
    say("To lift one, ALTER SYSTEM SET it to the original server's value, or ALTER SYSTEM RESET it to that "
        "of\n"
        "postgresql.conf, and then restart. If the original still runs, the subscriptions would take "
        "changes\n"
        "from its slots, and the jobs would run twice.");
}

static json_t *json_settings(const conf_settings *list)
{
    json_t *object = json_object();
    VEC_EACH (setting, list)
        json_object_set_new(object, setting->name, json_text(setting->value));
    return object;
}

static void say_result(const invocation *call, const init_place *place, const init_result *result)
{
    const store_config *where = &call->settings.values.archive.store;
    AUTO_FREE char *earlier =
        place->upgraded_from.location ? predecessor_describe(&place->upgraded_from) : NULL;
    say("Saved the settings in %s", call->settings.file);
    if (place->spared)
        say("Left %s as it is, since another server may use it. So do commands and timers that name no "
            "server.",
            place->spared);
    if (earlier)
        say("Recorded that the states from before the upgrade are in %s", earlier);
    say("Set archive_command = %s", result->archive_command);
    say("Set archive_timeout = %u s", result->archive_timeout);
    if (result->replaced_command)
        say("Replaced %s", result->replaced_command);
    say("\nKeep a copy of %s off this node. A restore needs what it holds:", call->settings.file);
    say("the archive's address, %s%s.", where->location,
        archive_directory(call->archive)
            ? ""
            : ", and credentials for it (a key in that file, or a role on the new node)");
    const keyring_config *keys = &call->settings.values.archive.encryption;
    cipher_kind kind = keyring_kind_to_write(keys);
    if (kind == CIPHER_OPENPGP)
        say("Nothing can be restored without the secret OpenPGP key, and its passphrase.");
    if (kind == CIPHER_KMS)
        say("Nothing can be restored once the KMS key %s is deleted.", keys->kms_key);
    if (kind == CIPHER_LIBSODIUM)
        say("Nothing can be restored without the encryption key, in %s.",
            keys->key ? "that file too" : keys->key_path);
    say_policy_briefly(call->archive);
    say_quiet_settings(&result->quiet);
    say_next_steps(place, result);
}

typedef struct {
    invocation *call;
    const server_facts *server;
} settings_job;

static err *make_settings(void *context, buf *out)
{
    const settings_job *job = context;
    const init_request *request = &((const arguments *)job->call->arguments)->request;
    const char *upgraded = request->upgraded_from->location;
    const char *earlier = upgraded ? upgraded : request->previous_location;
    archive *a = job->call->archive;
    bool has_say = !archive_branch_name(a);
    TRY(has_say ? mirrors_prepare(a, job->server->data_directory) : NULL);
    TRY(has_say && settings_text_from(&job->call->settings, "mirrors", FROM_FLAG) ? mirrors_release_others(a)
                                                                                  : NULL);
    TRY(saved_settings_for_init(&job->call->settings, job->call->archive, job->server->data_directory,
                                request->unrelated ? NULL : earlier, out));
    settings_file_sign(out, job->server->data_directory, job->server->cluster.system_id);
    return has_say ? mirrors_confirm(a) : NULL;
}

static err *load_other_settings(void *other, const char *file, const archive_config **out)
{
    settings_free(other);
    settings_init(other);
    *out = &((settings *)other)->values.archive;
    return settings_load_other(other, file);
}

static err *choose_place(const invocation *call, const server_facts *server, init_place *out)
{
    const settings *s = &call->settings;
    AUTO_FREE char *default_file = config_search_file(&(settings_search){0});
    __attribute__((cleanup(settings_free))) settings other;
    settings_init(&other);
    place_request request = {.archive = &s->values.archive,
                             .found_file = text_starts_with(s->file, SETTINGS_IN_MEMORY) ? NULL : s->file,
                             .default_file = default_file,
                             .file_was_named = call->names_settings_file,
                             .cluster_was_named = s->values.cluster != NULL,
                             .load_settings = load_other_settings,
                             .context = &other};
    return init_place_choose(&request, server, out);
}

static err *set_up(invocation *call, const server_facts *server, init_place *place)
{
    settings *s = &call->settings;
    arguments *given = call->arguments;
    init_request *request = &given->request;
    TRY(choose_place(call, server, place));
    TRY(given->upgraded_from ? init_place_name_predecessor(call->archive, server, given->upgraded_from, place)
                             : NULL);
    if (request->unrelated)
        predecessor_free(&place->upgraded_from);
    str_replace(&s->file, str_copy(place->path));

    request->settings_path = s->file;
    request->make_settings = make_settings;
    request->context = &(settings_job){call, server};
    request->previous_location = place->previous_location;
    request->inherits_hooks = place->inherits_hooks;
    request->upgraded_from = &place->upgraded_from;

    init_result result;
    err *e = init_archiving(call->archive, request, &result);
    if (!e && call->json)
        say_json(json_pack("{so so si sb so so}", "settings_file", json_text(s->file), "archive_command",
                           json_text(result.archive_command), "archive_timeout", result.archive_timeout,
                           "needs_restart", result.needs_restart, "upgraded_from",
                           predecessor_json(&place->upgraded_from), "quiet_settings",
                           json_settings(&result.quiet)),
                 0);
    else if (!e)
        say_result(call, place, &result);
    init_result_free(&result);
    return e;
}

/*
 * Drops the parts of an address that come from a file and lead to another server than the one that is named.
 */
static void forget_stale_address(settings *s)
{
    const setting_choice *directory = setting_choice_of(s, "pgdata"), *port = setting_choice_of(s, "port");
    if (!directory->text)
        return;
    bool runs = server_is_running(directory->text);
    bool ports_differ = port->text && !text_equal(port->text, postmaster_of(directory->text).port.text);
    if (directory->source == FROM_FILE && port->source > FROM_FILE && (!runs || ports_differ)) {
        setting_forget(s, "pgdata");
    } else if (directory->source > FROM_FILE && port->source == FROM_FILE && ports_differ) {
        setting_forget(s, "port");
        if (setting_choice_of(s, "host")->source == FROM_FILE)
            setting_forget(s, "host");
    }
}

static err *run(invocation *call)
{
    arguments *given = call->arguments;
    if (given->upgraded_from && given->request.unrelated)
        return err_new(ERR_INVALID, "--upgraded-from and --unrelated exclude each other");
    TRY(policy_check_lockable(call->archive, call->settings.values.archive.policy.own[POLICY_LOCK_PERIOD]));
    forget_stale_address(&call->settings);
    given->request.connection = call->settings.values.connection;
    given->request.data_directory = call->settings.values.data_directory;

    server_facts server;
    init_place place = {0};
    err *e = init_identify(&given->request, &server);
    if (!e)
        e = set_up(call, &server, &place);
    init_place_free(&place);
    server_facts_free(&server);
    return e;
}

const command init_command = {
    .name = "init",
    .group = "Set up",
    .summary = "point a server at an archive",
    .details =
        "Checks that the archive can be written, stores the policy there, saves the other settings to a "
        "private file, and sets the server's archive_mode, archive_command and archive_timeout. Run it on "
        "the server's host, as the server's user. A second cluster on the host, or an upgraded one, gets a "
        "settings file of its own, so no other server is ever redirected.",
    .example = "init --archive s3://bucket/prod",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_CONNECTION | SETTINGS_POLICY,
    .has_json = true,
    .creates_settings = true,
    .tries_the_store = true,
    .run = run,
};
