#include "backup/push/saved_config.h"

#include <string.h>

#include "backup/format/layout.h"
#include "base/file.h"
#include "base/log.h"
#include "postgres/conf.h"

typedef struct {
    const char *setting, *file;
} config_file;

static const config_file config_files[] = {
    {"config_file", "postgresql.conf"}, {"hba_file", "pg_hba.conf"}, {"ident_file", "pg_ident.conf"}};

/* The server's paths, seen from a mount of its data directory somewhere else. */
static char *as_seen_here(const char *path, const char *server_root, const char *root)
{
    AUTO_FREE char *prefix = str_format("%s/", server_root);
    return text_starts_with(path, prefix) ? path_join(root, path + strlen(prefix)) : str_copy(path);
}

/* Whether a copy of the data directory, wherever it is put, would find all of this configuration in itself.
 */
static bool is_self_contained(const buf *flat, const strings *sources, const char *usual_path,
                              const char *root)
{
    if (!text_equal(sources->items[0], usual_path))
        return false;
    for (size_t i = 1; i < sources->count; i++)
        if (!path_is_within(sources->items[i], root))
            return false;
    AUTO_BUF buf copy = {0};
    buf_puts(&copy, buf_text(flat));
    return !conf_comment_out(&copy, conf_location_settings);
}

static err *save(session *server, const config_file *config, const char *server_root, source *files)
{
    AUTO_FREE char *server_path = NULL;
    TRY(session_required_setting(server, config->setting, &server_path));
    AUTO_FREE char *path = as_seen_here(server_path, server_root, files->root);
    AUTO_FREE char *usual_path = path_join(files->root, config->file);
    AUTO_BUF buf flat = {0};
    AUTO_STRINGS strings sources = {0};
    err *e = conf_flatten(path, &flat, &sources);
    /* The data matters more, and the server itself runs on without these files. */
    if (err_is(e, ERR_NOT_FOUND)) {
        log_and_free(LOG_WARNING, err_wrap(e, "the backup will lack part of %s", config->file));
        return NULL;
    }
    TRY(e);
    if (is_self_contained(&flat, &sources, usual_path, files->root))
        return NULL;
    AUTO_FREE char *saved_path = path_join(SAVED_CONFIG_FOLDER, config->file);
    if (files->entries.count == 0)
        source_add_virtual(files, SAVED_CONFIG_FOLDER, NULL);
    source_add_virtual(files, saved_path, &flat);
    return NULL;
}

err *saved_config_add(session *server, source *files)
{
    AUTO_FREE char *server_root = NULL;
    TRY(session_required_setting(server, "data_directory", &server_root));
    for (size_t i = 0; i < COUNT_OF(config_files); i++)
        TRY(save(server, &config_files[i], server_root, files));
    return NULL;
}
