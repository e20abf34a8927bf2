/*
 * Points a running server at an archive.
 *
 * A mistake here sends WAL to the wrong place without any error, so the order is fixed. First come the
 * refusals: another archiver, another archive, or a copy that would write into its source's history. Then the
 * store is tried and the archive claimed. The settings file is written next, and the server is changed last,
 * so that its hooks never run without their settings.
 */
#include "upkeep/setup/init.h"

#include <sys/stat.h>
#include <unistd.h>

#include "backup/source/fill_traces.h"
#include "backup/unpack/disposable_mark.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/staged.h"
#include "base/text.h"
#include "postgres/control.h"
#include "postgres/postmaster.h"
#include "recovery/configure/hook_commands.h"
#include "upkeep/setup/probe.h"
#include "upkeep/setup/quiet_settings.h"
#include "upkeep/setup/settings_file.h"
#include "wal/objects/role.h"

#define RELOAD_SECONDS 5

/* The hooks run as the server's user on the server's host, and must find this program and its settings. */
static err *check_host_and_user(const char *data_directory, cluster_identity cluster)
{
    struct stat status;
    if (stat(data_directory, &status) == 0 && status.st_uid != geteuid()) {
        AUTO_FREE char *owner = process_user_name(status.st_uid);
        return err_hint(
            err_new(ERR_DENIED, "the server runs as %s, who could not read this user's settings", owner),
            "run it as that user: sudo -u %s wal-c init ...", owner);
    }
    control local = {0};
    err_free(control_read(data_directory, &local, NULL));
    if (local.system_id != cluster.system_id)
        return err_hint(
            err_new(ERR_INVALID, "the server's data directory \"%s\" is not readable here", data_directory),
            "run `wal-c init` on the server's own host, as the user it runs as");
    return NULL;
}

static err *identify(session *server, const char *named, server_facts *out)
{
    AUTO_FREE char *position = NULL;
    TRY(setup_identify(server, &out->cluster));
    TRY(session_required_setting(server, "data_directory", &out->data_directory));
    TRY(session_required_setting(server, "archive_command", &out->archive_command));
    TRY(session_value(server, "SELECT checkpoint_lsn FROM pg_control_checkpoint()", NULL, &position));
    TRY(parse_lsn(position, &out->position));
    out->major_version = session_version(server) / 10000;
    if (named && !path_is_same_place(named, out->data_directory))
        return err_hint(err_new(ERR_INVALID, "the connected server runs in \"%s\", not in \"%s\"",
                                out->data_directory, named),
                        "the directory's own server has port %s; check -h and -p, or PGHOST and PGPORT",
                        postmaster_of(named).port.text);
    TRY(check_host_and_user(out->data_directory, out->cluster));
    /* No backup could be taken into the new archive, and its data would go on depending on the old one. */
    return fill_refuse_local(out->data_directory);
}

err *init_identify(const init_request *request, server_facts *out)
{
    session *server = NULL;
    *out = (server_facts){0};
    TRY(setup_connect(request->data_directory, &request->connection, &server));
    err *e = identify(server, request->data_directory, out);
    session_close(server);
    return e;
}

void server_facts_free(server_facts *facts)
{
    free(facts->data_directory);
    free(facts->archive_command);
}

static err *check_archive_is_outside(const archive *a, const char *data_directory)
{
    const char *location = archive_location(a);
    if (archive_lies_in(a, data_directory))
        return err_hint(err_new(ERR_INVALID, "the archive \"%s\" lies inside the data directory", location),
                        "put it on another disk, or in S3");
    return NULL;
}

static err *check_nothing_is_replaced(archive *a, session *server, const init_request *request,
                                      init_result *out)
{
    AUTO_FREE char *command = NULL;
    AUTO_FREE char *library = NULL;
    TRY(session_required_setting(server, "archive_command", &command));
    TRY(session_setting(server, "archive_library", &library));
    if (library && *library)
        out->replaced_command = str_format("archive_library %s", library);
    else if (*command && !archive_command_is_ours(command))
        out->replaced_command = str_copy(command);
    if (request->force)
        return NULL;
    if (out->replaced_command)
        return err_hint(err_new(ERR_CONFLICT, "the server already has another archive_%s",
                                library && *library ? "library" : "command"),
                        "--force replaces it, and whatever relies on it then stops getting WAL");
    if (request->previous_location &&
        !text_equal(request->previous_location, archive_location(archive_main(a))))
        return err_hint(
            err_new(ERR_CONFLICT, "the server already archives to %s", request->previous_location),
            "--force moves it to this archive, which can restore it only after a new backup");
    return NULL;
}

/* A copy's or a branch's timeline would become the archive's newest, and the next restore would follow it. */
static err *check_not_a_copy(archive *a, const server_role *role)
{
    AUTO_LISTING store_listing archived = {0};
    if (!role->archive || (!role->is_copy && text_equal(role->branch, archive_branch_name(a))))
        return NULL;
    TRY(store_list(archive_store(a), &(store_query){.prefix = WAL_FOLDER, .limit = 1}, &archived));
    if (archived.count == 0)
        return NULL;
    return err_hint(
        err_new(ERR_CONFLICT, "this server was restored as a %s, and %s already holds WAL",
                role->branch && !role->is_copy ? "branch" : "copy", archive_location(a)),
        "give it an archive of its own; --force makes it the cluster, which later restores then follow");
}

/* For a receiver and for backups from another host, which cannot read the role's file. */
static err *announce_role(const archive *a, session *server)
{
    AUTO_FREE char *announced = NULL;
    AUTO_FREE char *role = role_setting(a, false);
    TRY(session_value(server, "SELECT current_setting($1, true)", ROLE_SETTING, &announced));
    if (text_equal(announced ? announced : "", role))
        return NULL;
    /* Before PostgreSQL 17, ALTER SYSTEM takes only the names that the session knows. */
    TRY(session_query(server, "SET " ROLE_SETTING " = ''", NULL, NULL));
    return session_alter_system(server, ROLE_SETTING, role);
}

static err *take_role(archive *a, session *server, bool force, init_result *out)
{
    AUTO_ROLE server_role role = {0};
    TRY(role_read(out->data_directory, &role));
    TRY(force ? NULL : check_not_a_copy(a, &role));
    TRY(force ? NULL : setup_check_branch(a, server));
    if ((role.is_copy || role.branch) && !archive_branch_name(a))
        log_and_free(LOG_WARNING, err_wrap(quiet_settings_list(server, &out->quiet),
                                           "cannot list the settings that kept this copy quiet"));
    if (!force || !role.archive)
        return NULL;
    TRY(announce_role(a, server));
    str_replace(&role.archive, str_copy(archive_location(archive_main(a))));
    str_replace(&role.branch, str_copy(archive_branch_name(a)));
    role.branch_created = archive_branch(a)->created;
    role.is_copy = false;
    return role_write(out->data_directory, &role);
}

static err *set_mode(session *server, const char *name, const char *unusable, const char *wanted,
                     bool *changed)
{
    AUTO_FREE char *current = NULL;
    TRY(session_required_setting(server, name, &current));
    if (!text_equal(current, unusable))
        return NULL;
    *changed = true;
    return session_alter_system(server, name, wanted);
}

/* A setting on the server's command line beats ALTER SYSTEM. */
static err *await_reload(session *server, const char *command)
{
    AUTO_FREE char *fixed = NULL;
    TRY(session_value(
        server,
        "SELECT name FROM pg_settings WHERE source = 'command line' AND (name = 'archive_command' OR "
        "(name, setting) IN (('archive_mode', 'off'), ('wal_level', 'minimal')))",
        NULL, &fixed));
    if (fixed)
        return err_hint(err_new(ERR_CONFLICT, "the server's command line sets %s", fixed),
                        "remove it from there and restart the server; all else is in place");
    TRY(session_query(server, "SELECT pg_reload_conf()", NULL, NULL));
    AUTO_FREE char *current = NULL;
    for (double deadline = clock_elapsed() + RELOAD_SECONDS; clock_elapsed() < deadline;) {
        TRY(session_setting(server, "archive_command", &current));
        if (text_equal(current, command))
            return NULL;
        TRY(cancel_sleep(0.01));
    }
    return err_hint(
        err_new(ERR_INVALID, "the server did not take up the new archive_command"),
        "its configuration files have an error: see SELECT * FROM pg_file_settings WHERE error IS NOT NULL");
}

/* A restore_command that names another archive would feed that archive's WAL to this server's replicas. */
static err *replace_stale_fetch(const archive *a, session *server, const init_request *request,
                                const char *data_directory)
{
    AUTO_FREE char *command = NULL;
    TRY(session_required_setting(server, "restore_command", &command));
    AUTO_FREE char *file = hook_settings_path(command, data_directory);
    AUTO_FREE char *location = hook_option(command, "--archive");
    AUTO_FREE char *ours = restore_command_for(
        &(hook_setup){.data_directory = data_directory, .settings_path = request->settings_path}, NULL);
    bool is_stale =
        location ? !text_equal(location, archive_location(archive_main(a))) : file && request->inherits_hooks;
    return is_stale ? session_alter_system(server, "restore_command", ours) : NULL;
}

/*
 * A file that a restore left in the data directory outranks the others, so it must not go on naming the old
 * archive.
 */
static err *save_settings(const init_request *request, const char *data_directory)
{
    AUTO_BUF buf settings = {0};
    TRY(request->make_settings(request->context, &settings));
    AUTO_FREE char *folder = path_parent(request->settings_path);
    AUTO_FREE char *own = settings_file_find_own(data_directory);
    TRY(err_hint(dir_create_all(folder), "choose a place for the settings with --config FILE"));
    TRY(file_replace(request->settings_path, settings.data, settings.length));
    bool is_other = own && !text_equal(own, request->settings_path);
    return is_other ? file_replace(own, settings.data, settings.length) : NULL;
}

static err *record_predecessor(archive *a, const init_request *request)
{
    if (request->unrelated)
        return predecessor_remove(a);
    return request->upgraded_from->location ? predecessor_put(a, request->upgraded_from) : NULL;
}

static err *configure_server(session *server, const init_request *request, init_result *out)
{
    AUTO_FREE char *timeout = NULL;
    AUTO_FREE char *library = NULL;
    TRY(session_required_setting(server, "archive_timeout", &timeout));
    out->archive_timeout = request->archive_timeout > 0 ? (unsigned)CLAMP(request->archive_timeout, 1, 1e9)
                                                        : (unsigned)strtoul(timeout, NULL, 10);
    if (out->archive_timeout == 0)
        out->archive_timeout = DEFAULT_ARCHIVE_TIMEOUT;
    out->archive_command = archive_command_for(
        &(hook_setup){.data_directory = out->data_directory, .settings_path = request->settings_path});

    TRY(session_alter_system(server, "archive_command", out->archive_command));
    TRY(session_alter_system(server, "archive_timeout", label_of("%u", out->archive_timeout).text));
    TRY(session_setting(server, "archive_library", &library));
    if (library && *library)
        TRY(session_alter_system(server, "archive_library", ""));
    TRY(set_mode(server, "wal_level", "minimal", "replica", &out->needs_restart));
    TRY(set_mode(server, "archive_mode", "off", "on", &out->needs_restart));
    return await_reload(server, out->archive_command);
}

static err *set_up(archive *a, session *server, const init_request *request, init_result *out)
{
    cluster_identity cluster;
    const char *location = archive_location(a);
    TRY(setup_identify(server, &cluster));
    TRY(session_required_setting(server, "data_directory", &out->data_directory));
    TRY(check_archive_is_outside(a, out->data_directory));
    TRY(check_nothing_is_replaced(a, server, request, out));
    if (archive_directory(a))
        TRY(dir_create_all(location));
    TRY(archive_load_branch(a));
    TRY(take_role(a, server, request->force, out));
    TRY(setup_probe_store(a));
    TRY(archive_claim_afresh(a, cluster));
    TRY(disposable_mark(out->data_directory, false));
    if (setup_shares_disk(a, out->data_directory))
        log_warning(
            "the archive is the directory \"%s\", on the data directory's file system, and is lost with "
            "it; a bucket is written s3://bucket/path",
            location);

    TRY(record_predecessor(a, request));
    TRY(save_settings(request, out->data_directory));
    TRY(replace_stale_fetch(a, server, request, out->data_directory));
    return configure_server(server, request, out);
}

err *init_archiving(archive *a, const init_request *request, init_result *out)
{
    session *server = NULL;
    *out = (init_result){0};
    TRY(setup_connect(request->data_directory, &request->connection, &server));
    err *e = set_up(a, server, request, out);
    session_close(server);
    return e;
}

void init_result_free(init_result *result)
{
    free(result->data_directory);
    free(result->archive_command);
    free(result->replaced_command);
    conf_settings_free(&result->quiet);
}
