#include "backup/push/saved_config.h"

#include <string.h>

#include "backup/format/layout.h"
#include "base/file.h"
#include "base/log.h"
#include "postgres/conf_tree.h"
#include "postgres/server_files.h"
#include "postgres/versions.h"

typedef struct {
    const char *setting, *file;
    bool has_name_lists;
    bool is_optional; /* most servers do without it */
} config_file;

static const config_file config_files[] = {{"config_file", "postgresql.conf"},
                                           {"hba_file", "pg_hba.conf", true},
                                           {"ident_file", "pg_ident.conf", true}};
static const config_file hosts_file = {"hosts_file", "pg_hosts.conf", true, true};

/* Whether a copy of the data directory, wherever it is put, finds all of this configuration in itself. */
static bool is_self_contained(bool is_local, const buf *flat, const strings *sources, const char *here,
                              const char *file)
{
    AUTO_FREE char *usual_path = path_join(here, file);
    if (!text_equal(sources->items[0], usual_path))
        return false;
    VEC_EACH (path, sources)
        if (!text_starts_with(*path, here) || strstr(*path, "/../") ||
            (is_local && !path_is_within(*path, here)))
            return false;
    AUTO_BUF buf copy = {0};
    buf_puts(&copy, buf_text(flat));
    return !conf_comment_out(&copy, conf_location_settings);
}

/* Whether a line of Debian's `environment` sets what belongs to one host's archiver, such as its keys. */
static bool is_private_variable(const char *line)
{
    static const char *const prefixes[] = {"WALC_", "WALG_", "WALE_", "AWS_", "S3_", "PGPASSWORD"};
    line += strspn(line, " \t#");
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (text_starts_with(line, prefixes[i]))
            return true;
    return false;
}

/* What pg_ctlcluster reads from beside postgresql.conf. */
static void attach_debian_files(const conf_reader *from, const char *folder, buf *flat)
{
    static const char *const names[] = {"start.conf", "pg_ctl.conf", "environment"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        AUTO_FREE char *path = path_join(folder, names[i]);
        AUTO_BUF buf text = {0};
        AUTO_BUF buf kept = {0};
        err *e = from->read(from->context, path, &text);
        for (char *cursor = text.data, *line; (line = text_next_line(&cursor));)
            if (!is_private_variable(line))
                buf_printf(&kept, "%s\n", line);
        if (!e)
            conf_tree_attach(flat, names[i], conf_tree_mode(from, path), &kept);
        log_and_free(LOG_WARNING,
                     err_wrap(err_ignore(ERR_NOT_FOUND, e), "the backup will lack %s", names[i]));
    }
}

static err *save(session *server, const conf_reader *from, const config_file *config, const char *server_root,
                 source *files)
{
    AUTO_FREE char *path = NULL;
    TRY(session_required_setting(server, config->setting, &path));
    /* The dot stays in the paths of relative includes, which tells them from absolute ones. */
    AUTO_FREE char *here = path_join(files->root, "./");
    AUTO_FREE char *prefix = str_format("%s/", server_root);
    /* We may see the data directory through another mount than the server does. */
    if (text_starts_with(path, prefix))
        str_replace(&path, path_join(here, path + strlen(prefix)));
    AUTO_BUF buf flat = {0};
    AUTO_STRINGS strings sources = {0};
    err *e = conf_tree_fold(from, path, &flat, &sources);
    bool incomplete = err_is(e, ERR_NOT_FOUND);
    if (e && !incomplete)
        return e;
    e = err_ignore_if(config->is_optional && sources.count == 0, e);
    /* The data matters more, and the server itself runs on without these files. */
    log_and_free(LOG_WARNING, err_wrap(e, "the backup will lack part of %s", config->file));
    if (sources.count == 0 ||
        (!incomplete && is_self_contained(from == &conf_local_files, &flat, &sources, here, config->file)))
        return NULL;
    AUTO_FREE char *folder = path_parent(path);
    if (config->has_name_lists)
        log_and_free(LOG_WARNING, err_wrap(conf_inline_name_lists(from, &flat, folder),
                                           "the backup will lack part of %s", config->file));
    else if (!text_starts_with(path, here))
        attach_debian_files(from, folder, &flat);
    AUTO_FREE char *saved_path = path_join(SAVED_CONFIG_FOLDER, config->file);
    if (files->entries.count == 0)
        source_add_virtual(files, SAVED_CONFIG_FOLDER, NULL);
    source_add_virtual(files, saved_path, &flat);
    return NULL;
}

static err *save_all(session *server, const conf_reader *from, source *files)
{
    AUTO_FREE char *server_root = NULL;
    TRY(session_required_setting(server, "data_directory", &server_root));
    for (size_t i = 0; i < COUNT_OF(config_files); i++)
        TRY(save(server, from, &config_files[i], server_root, files));
    return version_has(session_version(server), PG_HAS_HOSTS_FILE)
               ? save(server, from, &hosts_file, server_root, files)
               : NULL;
}

err *saved_config_add(session *server, source *files)
{
    return save_all(server, &conf_local_files, files);
}

err *saved_config_add_remote(session *server, source *files)
{
    conf_reader from = server_files_conf_reader(server);
    return save_all(server, &from, files);
}
