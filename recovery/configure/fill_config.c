#include "recovery/configure/fill_config.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "base/process.h"
#include "base/staged.h"
#include "base/text.h"
#include "fillmap/names.h"
#include "postgres/conf_values.h"
#include "postgres/postmaster.h"
#include "recovery/configure/automatic_edit.h"

#define LIBRARIES "shared_preload_libraries"

err *fill_config_find_library(char **path)
{
    AUTO_FREE char *program = process_own_path(), *folder = path_parent(program),
                   *prefix = path_parent(folder);
    *path = dir_has(folder, FILL_LIBRARY) ? path_join(folder, FILL_LIBRARY)
                                          : path_join(prefix, "lib/wal-c/" FILL_LIBRARY);
    return file_exists(*path) ? NULL
                              : err_hint(err_new(ERR_INVALID, "\"%s\" is not installed", *path),
                                         "it comes with wal-c, and may also lie beside the program");
}

/* The list without our library. True if it had that. */
static bool other_libraries(const char *value, strings *others)
{
    AUTO_STRINGS strings all = {0};
    conf_split_list(value ? value : "", &all);
    VEC_EACH (name, &all)
        if (!text_equal(path_base(*name), FILL_LIBRARY))
            strings_add(others, str_copy(*name));
    return others->count != all.count;
}

/* It comes first, so that no other library can meet a placeholder. The rest keeps its spelling. */
static err *add_library(char **list)
{
    AUTO_FREE char *library = NULL;
    AUTO_STRINGS strings names = {0};
    TRY(fill_config_find_library(&library));
    strings_add(&names, str_copy(library));
    AUTO_FREE char *own = conf_join_list(&names);
    const char *rest = *list ? *list : "";
    str_replace(list, str_format("%s%s%s", own, *rest ? "," : "", rest));
    return NULL;
}

/* The record has the value that postgresql.auto.conf had before, if any, and the one that it has now. */
static void set_for_fill(server_config *config, const char *name, const char *value, buf *record)
{
    AUTO_FREE char *before = conf_value(&config->automatic, name);
    if (before)
        conf_append(record, label_of("before.%s", name).text, before);
    conf_append(record, name, value);
    server_config_set(config, name, value);
}

static void hold_back(server_config *config, const char *name, const conf_settings *wanted, buf *record)
{
    if (!conf_settings_find(wanted, name))
        set_for_fill(config, name, "off", record);
}

err *fill_config_apply(server_config *config, const new_server *server, const conf_settings *wanted)
{
    AUTO_FREE char *value = server_config_current(config, LIBRARIES);
    AUTO_BUF buf record = {0};
    TRY(add_library(&value));
    set_for_fill(config, LIBRARIES, value, &record);
    if (server->data == DATA_THIN) {
        hold_back(config, "autovacuum", wanted, &record);
        if (strstr(value, "pg_prewarm"))
            hold_back(config, "pg_prewarm.autoprewarm", wanted, &record);
    }
    server_config_put_file(config, FILL_CONFIG_FILE, &record);
    return NULL;
}

static void replace(buf *automatic, const char *name, const char *value)
{
    conf_remove(automatic, name);
    if (value)
        conf_append(automatic, name, value);
}

static void put_back(buf *automatic, void *record)
{
    const conf_settings *changed = record;
    VEC_EACH (setting, changed) {
        const conf_setting *before = conf_settings_find(changed, label_of("before.%s", setting->name).text);
        AUTO_FREE char *now = conf_value(automatic, setting->name);
        if (text_equal(now, setting->value))
            replace(automatic, setting->name, before ? before->value : NULL);
    }
    AUTO_FREE char *libraries = conf_value(automatic, LIBRARIES);
    AUTO_STRINGS strings others = {0};
    if (!other_libraries(libraries, &others))
        return;
    str_replace(&libraries, conf_join_list(&others));
    replace(automatic, LIBRARIES, libraries);
}

err *fill_config_undo(const char *data_directory)
{
    AUTO_FREE char *path = path_join(data_directory, FILL_CONFIG_FILE);
    AUTO_BUF buf record = {0}, automatic = {0};
    AUTO_CONF_SETTINGS conf_settings changed = {0};
    TRY(err_ignore(ERR_NOT_FOUND, file_read_all(path, &record)));
    conf_parse(&record, &changed);
    TRY(err_ignore(ERR_NOT_FOUND, automatic_config_edit(data_directory, put_back, &changed, &automatic)));
    /* A reload also applies what the user has edited, so there is none without need. */
    pid_t server = conf_settings_find(&changed, "autovacuum") ? postmaster_pid_here(data_directory) : 0;
    if (server)
        kill(server, SIGHUP);
    return NULL;
}

bool fill_config_loads_library(const char *data_directory)
{
    AUTO_SERVER_CONFIG server_config config = {0};
    AUTO_STRINGS strings all = {0};
    if (!err_succeeded(server_config_open(data_directory, &config)))
        return true;
    AUTO_FREE char *value = server_config_current(&config, LIBRARIES);
    conf_split_list(value ? value : "", &all);
    VEC_EACH (name, &all)
        if (text_equal(path_base(*name), FILL_LIBRARY))
            return **name != '/' || access(*name, F_OK) == 0 || errno != ENOENT;
    return false;
}

static void set_libraries(buf *automatic, void *value)
{
    replace(automatic, LIBRARIES, value);
}

err *fill_config_mend_library(const char *data_directory)
{
    AUTO_SERVER_CONFIG server_config config = {0};
    AUTO_STRINGS strings others = {0};
    AUTO_BUF buf record = {0}, automatic = {0};
    AUTO_FREE char *path = path_join(data_directory, FILL_CONFIG_FILE);
    TRY(server_config_open(data_directory, &config));
    TRY(err_ignore(ERR_NOT_FOUND, file_read_all(path, &record)));
    AUTO_FREE char *value = server_config_current(&config, LIBRARIES);
    AUTO_FREE char *now = conf_value(&config.automatic, LIBRARIES), *ours = conf_value(&record, LIBRARIES);
    other_libraries(value, &others);
    str_replace(&value, conf_join_list(&others));
    /* What the user has set since is what the end of the fill puts back. */
    if (!text_equal(now, ours))
        replace(&record, "before." LIBRARIES, now ? value : NULL);
    TRY(add_library(&value));
    replace(&record, LIBRARIES, value);
    TRY(file_replace(path, record.data, record.length));
    return automatic_config_edit(data_directory, set_libraries, value, &automatic);
}
