#include "recovery/configure/patroni_config.h"

#include "base/file.h"
#include "base/log.h"
#include "postgres/conf.h"

/* Patroni includes this file ahead of its own settings. If there is none, postgresql.conf becomes it. */
void patroni_config_yield(server_config *config)
{
    AUTO_FREE char *base = path_join(config->data_directory, "postgresql.base.conf");
    bool has_base = conf_overlay_has(&config->files, base);
    str_replace(&config->main_file,
                has_base ? str_copy(base) : path_join(config->data_directory, MAIN_CONFIG_FILE));
    config->main_file_is_hosts = false;
    config->yields_to_patroni = true;
}

void patroni_config_detach(server_config *config)
{
    static const char *const defaults[][2] = {{"archive_mode", "off"},
                                              {"archive_command", ""},
                                              {"archive_library", ""},
                                              {"synchronous_standby_names", ""}};
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        AUTO_FREE char *inherited = server_config_inherited(config, defaults[i][0]);
        conf_remove(&config->automatic, defaults[i][0]);
        if (*inherited)
            server_config_adjust(config, defaults[i][0], defaults[i][1]);
    }
    server_config_set(config, "max_logical_replication_workers", "0");
}

void patroni_config_keep_archiving(server_config *config, const hook_setup *hooks, const buf *settings)
{
    AUTO_FREE char *inherited = conf_value(&config->automatic, "archive_command");
    if (!inherited)
        return;
    if (!config->is_preview)
        log_warning("postgresql.auto.conf sets archive_command, and so overrides Patroni's; "
                    "ALTER SYSTEM RESET archive_command on each node ends that");
    if (!archive_command_is_ours(inherited))
        return;
    AUTO_FREE char *command = archive_command_for(hooks);
    server_config_set(config, "archive_command", command);
    conf_overlay_put(&config->files, hooks->settings_path, settings);
}
