#include "backup/restore/patroni_config.h"

#include "base/file.h"
#include "base/log.h"
#include "base/staged.h"
#include "postgres/conf.h"

/* Patroni includes this file ahead of its own settings. If there is none, postgresql.conf becomes it. */
static char *base_file(const char *data_directory)
{
    char *path = path_join(data_directory, "postgresql.base.conf");
    if (!file_exists(path))
        str_replace(&path, path_join(data_directory, "postgresql.conf"));
    return path;
}

err *patroni_config_detach(server_config *config)
{
    static const char *const defaults[][2] = {{"archive_mode", "off"},
                                              {"archive_command", ""},
                                              {"archive_library", ""},
                                              {"synchronous_standby_names", ""}};
    AUTO_FREE char *path = base_file(config->data_directory);
    AUTO_BUF buf base = {0};
    TRY(err_ignore(ERR_NOT_FOUND, file_read_all(path, &base)));
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        AUTO_FREE char *inherited = server_config_inherited(config, defaults[i][0]);
        conf_remove(&config->automatic, defaults[i][0]);
        if (*inherited)
            conf_append(&base, defaults[i][0], defaults[i][1]);
    }
    server_config_set(config, "max_logical_replication_workers", "0");
    return file_replace(path, base.data, base.length);
}

err *patroni_config_keep_archiving(server_config *config, const hook_setup *hooks, const buf *settings)
{
    AUTO_FREE char *inherited = conf_value(&config->automatic, "archive_command");
    if (!inherited)
        return NULL;
    log_warning("postgresql.auto.conf sets archive_command, and so overrides Patroni's; "
                "ALTER SYSTEM RESET archive_command on each node ends that");
    if (!archive_command_is_ours(inherited))
        return NULL;
    AUTO_FREE char *command = archive_command_for(hooks);
    server_config_set(config, "archive_command", command);
    return file_replace(hooks->settings_path, settings->data, settings->length);
}
