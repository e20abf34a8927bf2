#include "backup/restore/recovery_config.h"

#include "backup/format/layout.h"
#include "backup/restore/server_config.h"
#include "backup/setup/hook_commands.h"
#include "base/file.h"
#include "base/staged.h"
#include "postgres/conf.h"

#define RECOVERY_SIGNAL "recovery.signal"

label recovery_timeline_setting(const recovery_plan *plan)
{
    /* The server refuses a number that has no history file. */
    return plan->timeline->id == plan->backup->timeline && !plan->timeline->has_history_file
               ? label_of("current")
               : label_of("%u", plan->timeline->id);
}

static void forget_old_recovery(server_config *config)
{
    static const char *const inherited[] = {
        "recovery_target",      "recovery_target_time", "recovery_target_xid",     "recovery_target_lsn",
        "recovery_target_name", "recovery_end_command", "archive_cleanup_command", "primary_conninfo",
        "primary_slot_name",    "promote_trigger_file"};
    for (size_t i = 0; i < COUNT_OF(inherited); i++)
        server_config_clear(config, inherited[i]);
    AUTO_FREE char *delay = server_config_inherited(config, "recovery_min_apply_delay");
    if (*delay)
        server_config_set(config, "recovery_min_apply_delay", "0");
}

static void become_cluster(server_config *config, const hook_setup *hooks)
{
    AUTO_FREE char *mode = server_config_inherited(config, "archive_mode");
    AUTO_FREE char *timeout = server_config_inherited(config, "archive_timeout");
    AUTO_FREE char *old_command = server_config_inherited(config, "archive_command");
    AUTO_FREE char *standbys = server_config_inherited(config, "synchronous_standby_names");
    AUTO_FREE char *command = archive_command_for(hooks);
    server_config_set(config, "archive_mode", text_equal(mode, "always") ? mode : "on");
    server_config_set(config, "archive_command", command);
    server_config_clear(config, "archive_library");
    if (!*timeout)
        server_config_set(config, "archive_timeout", label_of("%d", DEFAULT_ARCHIVE_TIMEOUT).text);
    if (*old_command && !archive_command_is_ours(old_command))
        strings_add(config->notes, str_copy("the old archive_command, which was more than `wal-c wal-push`"));
    if (*standbys)
        strings_add(config->notes,
                    str_format("synchronous standbys: commits will wait until %s connect, or until "
                               "you clear synchronous_standby_names",
                               standbys));
}

static void become_copy(server_config *config)
{
    server_config_set(config, "archive_mode", "off");
    server_config_set(config, "archive_command", "");
    server_config_clear(config, "archive_library");
    server_config_clear(config, "synchronous_standby_names");
    /* A copy's subscriptions would take changes away from the original's slots. */
    server_config_set(config, "max_logical_replication_workers", "0");
}

/* The server deletes this file when it promotes, so the settings inside cannot linger and mislead a later
 * recovery. */
static err *write_recovery_signal(server_config *config, const recovery_plan *plan, const hook_setup *hooks,
                                  const char *expected_heads)
{
    AUTO_BUF buf text = {0};
    buf_puts(&text, "# Written by wal-c and included by postgresql.auto.conf, for this recovery only.\n");
    conf_append(&text, "recovery_target_timeline", recovery_timeline_setting(plan).text);
    if (expected_heads) {
        AUTO_FREE char *options = str_format("--expect-heads %s", expected_heads);
        AUTO_FREE char *command = restore_command_for(hooks, options);
        conf_append(&text, "restore_command", command);
    }
    conf_remove(&config->automatic, "include_if_exists");
    conf_append(&config->automatic, "include_if_exists", RECOVERY_SIGNAL);
    AUTO_FREE char *path = path_join(config->data_directory, RECOVERY_SIGNAL);
    return file_replace(path, text.data, text.length);
}

static err *configure(server_config *config, const restore_request *request, const recovery_plan *plan,
                      const hook_setup *hooks, const char *expected_heads)
{
    forget_old_recovery(config);
    if (plan->is_copy)
        become_copy(config);
    else
        become_cluster(config, hooks);
    if (request->listen_port)
        server_config_set(config, "port", label_of("%u", request->listen_port).text);
    AUTO_FREE char *command = restore_command_for(hooks, NULL);
    server_config_set(config, "restore_command", command);
    TRY(write_recovery_signal(config, plan, hooks, expected_heads));
    return server_config_save(config);
}

err *recovery_config_write(const archive *a, const restore_request *request, const recovery_plan *plan,
                           const char *data_directory, const char *expected_heads, strings *notes)
{
    AUTO_FREE char *settings_path = path_join(data_directory, RESTORED_SETTINGS_FILE);
    TRY(file_replace(settings_path, request->saved_settings->data, request->saved_settings->length));
    hook_setup hooks = {.settings_path = settings_path,
                        .location = store_location(a->store),
                        .accept_gap = request->accept_gap};
    server_config config;
    err *e = server_config_load(data_directory, notes, &config);
    if (!e)
        e = configure(&config, request, plan, &hooks, expected_heads);
    server_config_free(&config);
    return e;
}
