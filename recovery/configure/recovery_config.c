/*
 * Turns the configuration that a server inherits from its source into that of the new server.
 *
 * The settings are composed in memory, so the plan can preview exactly what will be written. Each layer
 * outranks those before it: the inherited settings, the role's archiving and hooks, the quieting of a copy or
 * a branch, the user's changes, the limits that a hot standby needs, and the caller's forced settings. The
 * result is then checked against this host. What steers this one recovery is written so that it ends with it;
 * see recovery_end.h. Under Patroni we write as little as possible, and beneath its own settings.
 */
#include "recovery/configure/recovery_config.h"

#include "backup/format/layout.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "base/when.h"
#include "postgres/conf.h"
#include "postgres/primary.h"
#include "postgres/versions.h"
#include "recovery/configure/cluster_files.h"
#include "recovery/configure/fill_config.h"
#include "recovery/configure/hook_commands.h"
#include "recovery/configure/patroni_config.h"
#include "recovery/configure/quiet_config.h"
#include "recovery/configure/recovery_end.h"
#include "recovery/host/future_files.h"
#include "recovery/host/server_config.h"
#include "wal/hooks/tablespace_guard.h"
#include "wal/objects/role.h"

#define RECOVERY_SIGNAL "recovery.signal"

static label timeline_setting(const recovery_plan *plan)
{
    if (!plan->timeline)
        return label_of("latest");
    /* The server refuses a number that has no history file. */
    return plan->timeline->id == plan->backup->timeline && !plan->timeline->has_history_file
               ? label_of("current")
               : label_of("%u", plan->timeline->id);
}

/* With archive_mode = always the server archives what it replays, which must then equal what is archived. */
static void archive_through(server_config *config, const hook_setup *hooks, bool may_archive_always)
{
    AUTO_FREE char *mode = server_config_inherited(config, "archive_mode");
    AUTO_FREE char *timeout = server_config_inherited(config, "archive_timeout");
    AUTO_FREE char *old_command = server_config_inherited(config, "archive_command");
    AUTO_FREE char *command = archive_command_for(hooks);
    server_config_set(config, "archive_mode", may_archive_always && text_equal(mode, "always") ? mode : "on");
    server_config_set(config, "archive_command", command);
    server_config_clear(config, "archive_library");
    if (!*timeout)
        server_config_set(config, "archive_timeout", label_of("%d", DEFAULT_ARCHIVE_TIMEOUT).text);
    if (*old_command && !archive_command_is_ours(old_command))
        strings_add(config->notes, str_copy("the old archive_command, which was more than `wal-c wal-push`"));
}

/* An offshoot has none of production's standbys, and its subscriptions would drain production's slots. */
static void detach_from_original(server_config *config)
{
    server_config_clear(config, "synchronous_standby_names");
    server_config_set(config, "max_logical_replication_workers", "0");
}

static void announce_role(server_config *config, const recovery_setup *setup)
{
    AUTO_FREE char *role = role_setting(setup->archive, new_server_is_copy(setup->server));
    if (*role)
        server_config_set(config, ROLE_SETTING, role);
    else
        server_config_clear(config, ROLE_SETTING);
}

/* A branch that is restored from its own backup keeps the settings that its users have chosen. */
static bool must_be_quiet(server_config *config, const recovery_setup *setup)
{
    if (setup->server->role != ROLE_BRANCH)
        return new_server_is_copy(setup->server);
    AUTO_FREE char *role = role_setting(setup->archive, false);
    AUTO_FREE char *inherited = server_config_inherited(config, ROLE_SETTING);
    return !text_equal(role, inherited);
}

static void take_role(server_config *config, const recovery_setup *setup, const hook_setup *hooks)
{
    AUTO_FREE char *standbys = server_config_inherited(config, "synchronous_standby_names");
    if (setup->archive)
        announce_role(config, setup);
    if (new_server_is_copy(setup->server) || setup->hooks != HOOKS_BOTH) {
        server_config_set(config, "archive_mode", "off");
        server_config_set(config, "archive_command", "");
        server_config_clear(config, "archive_library");
    } else {
        archive_through(config, hooks,
                        !hooks->branch && !setup->plan->last_record && !setup->moves_tablespaces);
    }
    if (new_server_is_offshoot(setup->server))
        detach_from_original(config);
    else if (*standbys)
        strings_add(
            config->notes,
            str_format("synchronous standbys: %scommits will wait until %s connect, or until you clear "
                       "synchronous_standby_names",
                       new_server_is_standby(setup->server) ? "after a promotion, " : "", standbys));
}

static bool raise_limits(server_config *config, const server_limits *limits)
{
    static const server_limits defaults = {{100, 8, 10, 0, 64}};
    bool raised = false;
    for (size_t i = 0; i < LIMIT_COUNT; i++) {
        AUTO_FREE char *value = server_config_current(config, limit_name(i));
        if ((*value ? strtoul(value, NULL, 0) : defaults.values[i]) >= limits->values[i])
            continue;
        if (!config->is_preview)
            log_info("raising %s to %u, which the primary had", limit_name(i), limits->values[i]);
        server_config_set(config, limit_name(i), label_of("%u", limits->values[i]).text);
        raised = true;
    }
    return raised;
}

typedef struct {
    const char *name;
    label value;
} recovery_setting;
typedef VEC(recovery_setting) recovery_settings;

static void list_recovery_settings(const recovery_setup *setup, recovery_settings *list)
{
    const recovery_plan *plan = setup->plan;
    const new_server *server = setup->server;
    /* Without hot standby, replay does not stop where the old primary raised max_connections. */
    VEC_PUSH(list, (recovery_setting){"hot_standby", label_of(new_server_pauses(server) ? "on" : "off")});
    VEC_PUSH(list, (recovery_setting){"recovery_target_timeline", timeline_setting(plan)});
    /* Some records change a page with no image in the WAL, and in a skipped database that page is zeros. */
    if (server->only_databases.count > 0)
        VEC_PUSH(list, (recovery_setting){"ignore_invalid_pages", label_of("on")});
    if (plan->stops_by_time)
        VEC_PUSH(list, (recovery_setting){"recovery_target_time", format_when(plan->goal.target.time)});
    else if (plan->last_record)
        VEC_PUSH(list, (recovery_setting){"recovery_target_lsn", format_lsn(plan->last_record)});
    else if (plan->goal.target.kind == TARGET_CONSISTENT)
        VEC_PUSH(list, (recovery_setting){"recovery_target", label_of("immediate")});
    else
        return;
    /* The server would read ahead past the target, and take wal-fetch's refusal of the gap for a failure. */
    if (plan->gap_follows && version_has(plan->backup->server_version, PG_HAS_RECOVERY_PREFETCH))
        VEC_PUSH(list, (recovery_setting){"recovery_prefetch", label_of("off")});
    bool inclusive = !(plan->stops_by_time && plan->goal.target.before);
    VEC_PUSH(list, (recovery_setting){"recovery_target_inclusive", label_of(inclusive ? "on" : "off")});
    VEC_PUSH(list, (recovery_setting){"recovery_target_action",
                                      label_of(new_server_pauses(server) ? "pause" : "promote")});
}

char *recovery_config_options(const recovery_setup *setup)
{
    recovery_settings list = {0};
    buf options = {0};
    if (!new_server_is_standby(setup->server))
        list_recovery_settings(setup, &list);
    VEC_EACH (setting, &list)
        buf_printf(&options, " -c '%s=%s'", setting->name, setting->value.text);
    VEC_FREE(&list);
    return buf_take(&options);
}

/* The server insists on a command, even when all that it needs is in pg_wal. */
static void append_restore_command(buf *settings, const recovery_setup *setup, const hook_setup *hooks)
{
    const new_server *server = setup->server;
    const recovery_plan *plan = setup->plan;
    bool is_standby = new_server_is_standby(server);
    hook_setup fetching = *hooks;
    fetching.without = plan->without;
    /* A gap after the target can lose nothing, since the server refuses to stop short of a target. */
    fetching.accept_gap =
        plan->goal.accept_gap || (plan->goal.target.kind != TARGET_NONE && plan->gap_follows);
    AUTO_FREE char *command =
        setup->hooks != HOOKS_NONE
            ? restore_command_for(&fetching, server->upstream.follows_tail ? "--follow-tail" : NULL)
        : is_standby && setup->moves_tablespaces ? tablespace_guard_command()
                                                 : str_copy(is_standby ? "" : "exit 1");
    conf_append(settings, "restore_command", command);
}

/* The server deletes this file on promotion, so the target goes even without recovery_end_command. */
static void write_recovery_signal(server_config *config, const recovery_setup *setup, const hook_setup *hooks)
{
    AUTO_BUF buf text = {0};
    recovery_settings list = {0};
    buf_puts(&text, "# Written by wal-c and included by postgresql.auto.conf, for this recovery only.\n");
    list_recovery_settings(setup, &list);
    VEC_EACH (setting, &list)
        conf_append(&text, setting->name, setting->value.text);
    VEC_FREE(&list);
    append_restore_command(&text, setup, hooks);
    /* Never "always": what recovery replays may differ from what is archived. Patroni restarts afterwards. */
    if (new_server_is_patronis(setup->server))
        conf_append(&text, "archive_mode", "on");
    AUTO_BUF buf inclusion = {0};
    conf_append(&inclusion, "include_if_exists", RECOVERY_SIGNAL);
    recovery_block_append(&config->automatic, &inclusion);
    server_config_put_file(config, RECOVERY_SIGNAL, &text);
}

static err *stream_from_primary(server_config *config, const upstream *followed, buf *settings)
{
    AUTO_BUF buf conninfo = {0};
    AUTO_BUF buf password_line = {0};
    TRY(primary_conninfo_prepare(followed->primary, PRIMARY_PASSWORD_FILE, &conninfo, &password_line));
    conf_append(settings, "primary_conninfo", buf_text(&conninfo));
    if (followed->slot)
        conf_append(settings, "primary_slot_name", followed->slot);
    if (password_line.length > 0)
        server_config_put_file(config, PRIMARY_PASSWORD_FILE, &password_line);
    return NULL;
}

static err *become_standby(server_config *config, const recovery_setup *setup, const hook_setup *hooks)
{
    const new_server *server = setup->server;
    server_config_set(config, "hot_standby", "on");
    server_config_set(config, "recovery_target_timeline", "latest");
    AUTO_BUF buf settings = {0};
    if (setup->keeps_timeline)
        conf_append(&settings, "recovery_target_timeline", timeline_setting(setup->plan).text);
    append_restore_command(&settings, setup, hooks);
    /* The server would look for new tails only every 5 s. */
    AUTO_FREE char *pause = server_config_current(config, "wal_retrieve_retry_interval");
    if (server->upstream.follows_tail && !*pause)
        conf_append(&settings, "wal_retrieve_retry_interval", "1s");
    if (server->upstream.primary)
        TRY(stream_from_primary(config, &server->upstream, &settings));
    recovery_block_append(&config->automatic, &settings);
    server_config_put_file(config, "standby.signal", &(buf){0});
    return NULL;
}

static err *configure(server_config *config, const recovery_setup *setup, const hook_setup *hooks)
{
    const new_server *server = setup->server;
    /* restore_command stays for pg_rewind and later replicas, but a copy loses its credentials. */
    bool stays = setup->hooks != HOOKS_NONE && !new_server_is_copy(setup->server);
    AUTO_FREE char *command = stays ? restore_command_for(hooks, NULL) : str_copy("");
    take_role(config, setup, hooks);
    server_config_set(config, "restore_command", command);
    if (setup->hooks != HOOKS_NONE)
        conf_overlay_put(&config->files, hooks->settings_path, server->saved_settings);
    /* Each step outranks those before it. */
    if (must_be_quiet(config, setup))
        quiet_config_apply(config, setup->fit, new_server_stays_in_recovery(server));
    host_fit_apply(setup->fit, config);
    if (new_server_stays_in_recovery(server))
        raise_limits(config, &setup->limits);
    for (const forced_setting *forced = server->forced; forced && forced->name; forced++)
        server_config_set(config, forced->name, forced->value);
    TRY(host_fit_check(setup->fit, config));
    if (new_server_starts_unfinished(server))
        TRY(fill_config_apply(config, server, &setup->fit->wanted.settings));
    if (new_server_is_standby(server))
        return become_standby(config, setup, hooks);
    write_recovery_signal(config, setup, hooks);
    if (server->gate)
        buf_puts(&config->automatic, buf_text(server->gate));
    return NULL;
}

/* postgresql.auto.conf outranks Patroni's configuration for good, so it gets nothing that Patroni manages. */
static err *configure_for_patroni(server_config *config, const recovery_setup *setup, const hook_setup *hooks)
{
    patroni_config_yield(config);
    if (setup->archive)
        announce_role(config, setup);
    if (new_server_is_copy(setup->server))
        patroni_config_detach(config);
    else if (setup->hooks == HOOKS_BOTH)
        patroni_config_keep_archiving(config, hooks, setup->server->saved_settings);
    if (must_be_quiet(config, setup))
        quiet_config_apply(config, setup->fit, true);
    host_fit_apply(setup->fit, config);
    TRY(host_fit_check(setup->fit, config));
    if (new_server_is_standby(setup->server)) {
        server_config_put_file(config, "standby.signal", &(buf){0});
        return NULL;
    }
    /* Under the usual name these would hide the node's own settings, which may name another archive. */
    AUTO_FREE char *path = path_join(config->data_directory, BOOTSTRAP_SETTINGS_FILE);
    hook_setup fetching = *hooks;
    fetching.settings_path = path;
    server_config_put_file(config, BOOTSTRAP_SETTINGS_FILE, setup->server->saved_settings);
    write_recovery_signal(config, setup, &fetching);
    return NULL;
}

/* Whether tablespaces that WAL creates go into pg_tblspc itself, and so move with the directory. */
static bool keeps_new_tablespaces_inside(const recovery_setup *setup)
{
    return (new_server_is_offshoot(setup->server) ||
            (new_server_is_standby(setup->server) && setup->moves_tablespaces)) &&
           tablespaces_can_be_in_place(setup->plan->backup->server_version);
}

static char *settings_path_of(const recovery_setup *setup)
{
    return cluster_files_settings_path(setup->data_directory, new_server_is_copy(setup->server) ||
                                                                  new_server_is_patronis(setup->server));
}

/* Makes every change in memory. Free `config` after a failure too. */
static err *compose(const recovery_setup *setup, const conf_reader *files, strings *notes,
                    server_config *config)
{
    AUTO_FREE char *settings_path = settings_path_of(setup);
    hook_setup hooks = {.settings_path = settings_path, .data_directory = setup->data_directory};
    if (setup->hooks != HOOKS_NONE) {
        hooks.location = archive_location(archive_main(setup->archive));
        hooks.branch = archive_branch_name(setup->archive);
    }
    TRY(server_config_inherit(files, setup->data_directory, notes, config));
    recovery_block_remove(&config->automatic);
    conf_remove(&config->automatic, "include_if_exists");
    if (keeps_new_tablespaces_inside(setup))
        server_config_set(config, "allow_in_place_tablespaces", "on");
    return (new_server_is_patronis(setup->server) ? configure_for_patroni : configure)(config, setup, &hooks);
}

err *recovery_config_preview(const recovery_setup *setup, conf_reader source)
{
    future_files future = {setup->data_directory, source};
    conf_reader files = future_files_reader(&future);
    AUTO_STRINGS strings said_later = {0};
    AUTO_SERVER_CONFIG server_config config = {0};
    err *e = compose(setup, &files, &said_later, &config);
    return err_first(future.failure, e);
}

static err *save(const recovery_setup *setup, server_config *config, strings *notes)
{
    AUTO_FREE char *settings_path = settings_path_of(setup);
    if (new_server_is_patronis(setup->server))
        return server_config_save(config);
    if (setup->hooks != HOOKS_NONE)
        TRY(cluster_files_keep_settings(settings_path, setup->server->saved_settings));
    TRY(server_config_save(config));
    return cluster_files_install(setup->data_directory, notes);
}

err *recovery_config_write(const recovery_setup *setup, strings *notes)
{
    host_fit *fit = setup->fit;
    bool is_first_sight = fit->sees_only_some;
    AUTO_SERVER_CONFIG server_config config = {0};
    fit->sees_only_some = false;
    TRY(compose(setup, &conf_local_files, notes, &config));
    TRY(save(setup, &config, notes));
    if (is_first_sight)
        host_findings_log(&fit->findings);
    bool may_be_corrected = new_server_is_started_by_us(setup->server) || fit->wanted.kept.count > 0;
    return may_be_corrected && !new_server_is_throwaway(setup->server)
               ? corrections_watch(&fit->wanted, setup->data_directory)
               : corrections_forget(setup->data_directory);
}

err *recovery_config_late_refusal(const recovery_setup *setup)
{
    return err_hint(
        host_findings_refusal(&setup->fit->findings),
        "the files are complete and were not started; run this command again with --delta and those "
        "options, which also keeps your edits of the configuration");
}

err *recovery_config_raise_limits(const char *data_directory, const server_limits *limits)
{
    AUTO_SERVER_CONFIG server_config config = {0};
    TRY(server_config_open(data_directory, &config));
    return raise_limits(&config, limits) ? server_config_save(&config) : NULL;
}
