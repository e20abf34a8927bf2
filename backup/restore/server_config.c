#include "backup/restore/server_config.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backup/format/layout.h"
#include "base/file.h"
#include "base/staged.h"
#include "base/units.h"
#include "postgres/conf.h"

#define AUTOMATIC_FILE "postgresql.auto.conf"

static err *set_aside(const char *path)
{
    AUTO_FREE char *original = str_format("%s.original", path);
    return rename(path, original) != 0 ? err_errno("rename \"%s\"", path) : NULL;
}

static err *install(const char *data_directory, const char *saved, bool replace_existing)
{
    AUTO_FREE char *path = path_join(data_directory, path_base(saved));
    AUTO_BUF buf text = {0};
    if (file_exists(path) && !replace_existing)
        return NULL;
    if (file_exists(path))
        TRY(set_aside(path));
    TRY(file_read_all(saved, &text));
    TRY(file_replace(path, text.data, text.length));
    return path_remove_all(saved);
}

static err *install_saved(const char *data_directory, bool replace_existing)
{
    AUTO_FREE char *folder = path_join(data_directory, SAVED_CONFIG_FOLDER);
    AUTO_STRINGS strings names = {0};
    TRY(err_ignore(ERR_NOT_FOUND, dir_list(folder, &names)));
    VEC_EACH (name, &names) {
        AUTO_FREE char *saved = path_join(folder, *name);
        TRY(install(data_directory, saved, replace_existing));
    }
    rmdir(folder);
    return NULL;
}

static err *forget_locations(const char *path)
{
    AUTO_BUF buf text = {0};
    TRY(err_ignore(ERR_NOT_FOUND, file_read_all(path, &text)));
    return conf_comment_out(&text, conf_location_settings) ? file_replace(path, text.data, text.length)
                                                           : NULL;
}

static err *forget_locations_inside(const char *data_directory, const char *main_file)
{
    AUTO_BUF buf flat = {0};
    AUTO_STRINGS strings sources = {0};
    err_free(conf_flatten(main_file, &flat, &sources));
    VEC_EACH (source, &sources) {
        struct stat status;
        if (path_is_within(*source, data_directory) && stat(*source, &status) == 0 && S_ISREG(status.st_mode))
            TRY(forget_locations(*source));
    }
    return NULL;
}

/* An included file elsewhere is not ours to edit, so its lines take the place of the directive. */
static err *forget_locations_outside(const char *main_file)
{
    AUTO_BUF buf flat = {0};
    err *e = err_ignore(ERR_NOT_FOUND, conf_flatten(main_file, &flat, NULL));
    if (conf_comment_out(&flat, conf_location_settings))
        return e ? e : file_replace(main_file, flat.data, flat.length);
    err_free(e);
    return NULL;
}

/* Left in force, data_directory alone would start the restored server on the old one's files. */
err *server_config_relocate(const char *data_directory, bool replace_existing)
{
    AUTO_FREE char *main_file = path_join(data_directory, "postgresql.conf");
    AUTO_FREE char *automatic_file = path_join(data_directory, AUTOMATIC_FILE);
    TRY(install_saved(data_directory, replace_existing));
    TRY(forget_locations_inside(data_directory, main_file));
    TRY(forget_locations_outside(main_file));
    return forget_locations(automatic_file);
}

static err *load_main_file(server_config *config)
{
    AUTO_FREE char *path = path_join(config->data_directory, "postgresql.conf");
    err *e = conf_flatten(path, &config->inherited, NULL);
    if (err_is(e, ERR_NOT_FOUND))
        strings_add(config->notes, str_format("part of the configuration (%s)", err_message(e)));
    TRY(err_ignore(ERR_NOT_FOUND, e));
    /* A location that is left comes from an included file, which may be another server's and not ours to
     * edit. */
    if (!conf_comment_out(&config->inherited, conf_location_settings))
        return NULL;
    TRY(set_aside(path));
    return file_replace(path, config->inherited.data, config->inherited.length);
}

static bool is_readable(const server_config *config, const char *setting, const char *usual)
{
    AUTO_FREE char *value = server_config_inherited(config, setting);
    const char *name = *value ? value : usual;
    if (!name)
        return true;
    AUTO_FREE char *path = *name == '/' ? str_copy(name) : path_join(config->data_directory, name);
    return access(path, R_OK) == 0;
}

/* Keys outside the data directory are not backed up, and the server does not start without them. */
void server_config_check_certificate(server_config *config)
{
    AUTO_FREE char *ssl = server_config_inherited(config, "ssl");
    bool on = false;
    err_free(parse_switch(ssl, &on));
    if (!on ||
        (is_readable(config, "ssl_cert_file", "server.crt") &&
         is_readable(config, "ssl_key_file", "server.key") && is_readable(config, "ssl_ca_file", NULL) &&
         is_readable(config, "ssl_crl_file", NULL) && is_readable(config, "ssl_dh_params_file", NULL)))
        return;
    server_config_set(config, "ssl", "off");
    strings_add(config->notes,
                str_copy("TLS: its certificate or key is not on this host, so ssl is off until you "
                         "put them back and run ALTER SYSTEM RESET ssl"));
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

err *server_config_load(const char *data_directory, strings *notes, server_config *out)
{
    *out = (server_config){.data_directory = data_directory, .notes = notes};
    AUTO_FREE char *path = path_join(data_directory, AUTOMATIC_FILE);
    TRY(server_config_relocate(data_directory, true));
    TRY(load_main_file(out));
    TRY(err_ignore(ERR_NOT_FOUND, file_read_all(path, &out->automatic)));
    buf_printf(&out->inherited, "%s\n", buf_text(&out->automatic));
    return allow_in_place_tablespaces(out);
}

char *server_config_inherited(const server_config *config, const char *name)
{
    char *value = conf_value(&config->inherited, name);
    return value ? value : str_copy("");
}

void server_config_set(server_config *config, const char *name, const char *value)
{
    conf_remove(&config->automatic, name);
    conf_append(&config->automatic, name, value);
}

void server_config_clear(server_config *config, const char *name)
{
    AUTO_FREE char *value = server_config_inherited(config, name);
    if (*value)
        server_config_set(config, name, "");
}

err *server_config_save(const server_config *config)
{
    AUTO_FREE char *path = path_join(config->data_directory, AUTOMATIC_FILE);
    return file_replace(path, config->automatic.data, config->automatic.length);
}

void server_config_free(server_config *config)
{
    buf_free(&config->inherited);
    buf_free(&config->automatic);
}
