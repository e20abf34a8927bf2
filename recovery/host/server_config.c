/*
 * An inherited configuration names the old server's paths and may steer the old server's recovery. Appending
 * lines cannot always undo that, so such lines are commented out wherever they stand. All edits go to an
 * overlay in memory, and files outside the data directory are only ever read.
 */
#include "recovery/host/server_config.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backup/format/layout.h"
#include "base/file.h"
#include "postgres/debian.h"

static err *read_text(server_config *config, const char *path, buf *text)
{
    conf_reader files = conf_overlay_reader(&config->files);
    return files.read(files.context, path, text);
}

static err *flatten_main_file(server_config *config, buf *out, strings *sources)
{
    conf_reader files = conf_overlay_reader(&config->files);
    return conf_flatten_from(&files, config->main_file, out, sources);
}

static err *set_aside(server_config *config, const char *path)
{
    AUTO_FREE char *original = str_format("%s.original", path);
    AUTO_BUF buf text = {0};
    TRY(read_text(config, path, &text));
    conf_overlay_put(&config->files, original, &text);
    return NULL;
}

static err *install(server_config *config, const char *saved, bool replace_existing)
{
    AUTO_FREE char *path = path_join(config->data_directory, path_base(saved));
    AUTO_BUF buf text = {0};
    bool exists = conf_overlay_has(&config->files, path);
    if (exists && !replace_existing)
        return NULL;
    if (exists)
        TRY(set_aside(config, path));
    TRY(read_text(config, saved, &text));
    conf_overlay_put(&config->files, path, &text);
    conf_overlay_put(&config->files, saved, NULL);
    return NULL;
}

static err *install_saved(server_config *config, bool replace_existing)
{
    const conf_reader *files = config->files.base;
    AUTO_FREE char *folder = path_join(config->data_directory, SAVED_CONFIG_FOLDER);
    AUTO_STRINGS strings names = {0};
    TRY(err_ignore(ERR_NOT_FOUND, files->list(files->context, folder, &names)));
    VEC_EACH (name, &names) {
        AUTO_FREE char *saved = path_join(folder, *name);
        TRY(install(config, saved, replace_existing));
    }
    return NULL;
}

/* The sources include directories, which cannot be read and set nothing. */
static void disable_inside(server_config *config, const char *const *names)
{
    AUTO_BUF buf flat = {0};
    AUTO_STRINGS strings sources = {0};
    err_free(flatten_main_file(config, &flat, &sources));
    VEC_EACH (source, &sources) {
        AUTO_BUF buf text = {0};
        if (path_is_within(*source, config->data_directory))
            err_free(read_text(config, *source, &text));
        if (conf_comment_out(&text, names))
            conf_overlay_put(&config->files, *source, &text);
    }
}

/* An included file elsewhere is not ours to edit, so its lines take the place of the directive. */
static err *disable_outside(server_config *config, const char *const *names)
{
    AUTO_BUF buf flat = {0};
    err *e = err_ignore(ERR_NOT_FOUND, flatten_main_file(config, &flat, NULL));
    if (!conf_comment_out(&flat, names)) {
        err_free(e);
        return NULL;
    }
    if (!e)
        conf_overlay_put(&config->files, config->main_file, &flat);
    return e;
}

/* A later line cannot undo an earlier one: the server takes even a blank recovery target for a second one. */
static err *disable(server_config *config, const char *const *names)
{
    if (config->main_file_is_hosts)
        return NULL;
    disable_inside(config, names);
    return disable_outside(config, names);
}

static err *load_automatic(const conf_reader *files, const char *data_directory, server_config *out)
{
    *out = (server_config){data_directory, {files}, path_join(data_directory, MAIN_CONFIG_FILE)};
    AUTO_FREE char *path = path_join(data_directory, AUTOMATIC_CONFIG_FILE);
    return err_ignore(ERR_NOT_FOUND, read_text(out, path, &out->automatic));
}

static err *commit(server_config *config)
{
    AUTO_FREE char *folder = path_join(config->data_directory, SAVED_CONFIG_FOLDER);
    TRY(conf_overlay_commit(&config->files));
    rmdir(folder);
    return NULL;
}

/* Left in force, data_directory alone would start the restored server on the old one's files. */
static err *relocate(server_config *config, bool replace_existing)
{
    TRY(install_saved(config, replace_existing));
    if (conf_comment_out(&config->automatic, conf_location_settings))
        server_config_put_file(config, AUTOMATIC_CONFIG_FILE, &config->automatic);
    return disable(config, conf_location_settings);
}

err *server_config_relocate(const char *data_directory)
{
    AUTO_SERVER_CONFIG server_config config = {0};
    TRY(load_automatic(&conf_local_files, data_directory, &config));
    TRY(relocate(&config, false));
    return commit(&config);
}

/* A Debian cluster runs on its own main file once that is in place, and where the backup brings none. */
static err *load_inherited(server_config *config)
{
    char *hosts =
        conf_overlay_has(&config->files, config->main_file) ? NULL : debian_main_file(config->data_directory);
    config->main_file_is_hosts = hosts != NULL;
    if (hosts)
        str_replace(&config->main_file, hosts);
    err *e = flatten_main_file(config, &config->inherited, NULL);
    if (err_is(e, ERR_NOT_FOUND) && config->notes)
        strings_add(config->notes, str_format("part of the configuration (%s)", err_message(e)));
    buf_printf(&config->inherited, "%s\n", buf_text(&config->automatic));
    return err_ignore(ERR_NOT_FOUND, e);
}

/* Such a tablespace may have been allowed for one session only, and recovery then panics at its sight. */
static err *allow_in_place_tablespaces(server_config *config)
{
    AUTO_FREE char *folder = path_join(config->data_directory, "pg_tblspc");
    AUTO_STRINGS strings names = {0};
    TRY(dir_list(folder, &names));
    VEC_EACH (name, &names) {
        AUTO_FREE char *path = path_join(folder, *name);
        struct stat status;
        if (!(*name)[strspn(*name, "0123456789")] && lstat(path, &status) == 0 && S_ISDIR(status.st_mode))
            server_config_set(config, "allow_in_place_tablespaces", "on");
    }
    return NULL;
}

err *server_config_inherit(const conf_reader *files, const char *data_directory, strings *notes,
                           server_config *out)
{
    TRY(load_automatic(files, data_directory, out));
    out->notes = notes;
    out->is_preview = files != &conf_local_files;
    TRY(relocate(out, true));
    TRY(disable(out, conf_recovery_settings));
    /* Comments do not last in this file, and primary_conninfo may hold a password. */
    for (const char *const *name = conf_recovery_settings; *name; name++)
        conf_remove(&out->automatic, *name);
    TRY(load_inherited(out));
    return out->is_preview ? NULL : allow_in_place_tablespaces(out);
}

err *server_config_open(const char *data_directory, server_config *out)
{
    TRY(load_automatic(&conf_local_files, data_directory, out));
    return load_inherited(out);
}

static char *value_or_blank(const buf *text, const char *name)
{
    char *value = conf_value(text, name);
    return value ? value : str_copy("");
}

char *server_config_inherited(const server_config *config, const char *name)
{
    return value_or_blank(&config->inherited, name);
}

char *server_config_current(server_config *config, const char *name)
{
    AUTO_BUF buf flat = {0};
    err_free(server_config_flatten(config, &flat));
    return value_or_blank(&flat, name);
}

err *server_config_flatten(server_config *config, buf *out)
{
    AUTO_FREE char *automatic_file = path_join(config->data_directory, AUTOMATIC_CONFIG_FILE);
    conf_reader files = conf_overlay_reader(&config->files);
    conf_overlay_put(&config->files, automatic_file, &config->automatic);
    err *e = flatten_main_file(config, out, NULL);
    return err_first(e, conf_flatten_from(&files, automatic_file, out, NULL));
}

void server_config_set(server_config *config, const char *name, const char *value)
{
    conf_remove(&config->automatic, name);
    conf_append(&config->automatic, name, value);
}

void server_config_adjust(server_config *config, const char *name, const char *value)
{
    if (!config->yields_to_patroni) {
        server_config_set(config, name, value);
        return;
    }
    AUTO_BUF buf text = {0};
    err_free(read_text(config, config->main_file, &text));
    conf_remove(&config->automatic, name);
    conf_comment_out(&text, (const char *[]){name, NULL});
    conf_append(&text, name, value);
    conf_overlay_put(&config->files, config->main_file, &text);
}

void server_config_clear(server_config *config, const char *name)
{
    AUTO_FREE char *value = server_config_inherited(config, name);
    if (*value)
        server_config_set(config, name, "");
}

void server_config_unset(server_config *config, const char *name)
{
    conf_remove(&config->automatic, name);
    /* Loading has flattened the same files, and would have failed for the same reason. */
    err_free(disable(config, (const char *[]){name, NULL}));
}

void server_config_put_file(server_config *config, const char *name, const buf *content)
{
    AUTO_FREE char *path = path_join(config->data_directory, name);
    conf_overlay_put(&config->files, path, content);
}

err *server_config_save(server_config *config)
{
    server_config_put_file(config, AUTOMATIC_CONFIG_FILE, &config->automatic);
    return config->is_preview ? NULL : commit(config);
}

void server_config_free(server_config *config)
{
    conf_overlay_free(&config->files);
    free(config->main_file);
    buf_free(&config->inherited);
    buf_free(&config->automatic);
}
