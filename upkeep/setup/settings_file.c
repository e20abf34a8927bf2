#include "upkeep/setup/settings_file.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "backup/format/layout.h"
#include "base/file.h"
#include "base/text.h"
#include "postgres/control.h"
#include "recovery/configure/hook_commands.h"

#define SIGNATURE "# Saved by `wal-c init` for the cluster "
#define SIGNATURE_MIDDLE " in "

char *settings_file_own(const char *data_directory)
{
    char *inside = path_join(data_directory, RESTORED_SETTINGS_FILE);
    AUTO_CLUSTER debian_cluster cluster = {0};
    if (file_exists(inside) || !debian_cluster_of(data_directory, &cluster))
        return inside;
    AUTO_FREE char *outside = path_join(cluster.config_directory, RESTORED_SETTINGS_FILE);
    if (file_exists(outside) || access(cluster.config_directory, W_OK) == 0)
        str_replace(&inside, str_copy(outside));
    return inside;
}

char *settings_file_find_own(const char *data_directory)
{
    AUTO_FREE char *path = settings_file_own(data_directory);
    return file_exists(path) ? str_copy(path) : NULL;
}

void settings_file_sign(buf *text, const char *data_directory, uint64_t system_id)
{
    AUTO_FREE char *directory = text_one_line(data_directory);
    buf_printf(text, SIGNATURE "%" PRIu64 SIGNATURE_MIDDLE "%s\n", system_id, directory);
}

/* The signer's data directory; NULL if the file has no signature. */
static char *read_signature(const char *path, uint64_t *system_id)
{
    AUTO_BUF buf text = {0};
    err_free(file_read_all(path, &text));
    for (char *cursor = text.data, *line, *rest; (line = text_next_line(&cursor));) {
        if (!text_starts_with(line, SIGNATURE))
            continue;
        *system_id = strtoull(line + strlen(SIGNATURE), &rest, 10);
        if (text_starts_with(rest, SIGNATURE_MIDDLE))
            return str_copy(rest + strlen(SIGNATURE_MIDDLE));
    }
    return NULL;
}

bool settings_file_is_signed(const char *path)
{
    AUTO_FREE char *signer = read_signature(path, &(uint64_t){0});
    return signer != NULL;
}

/* The data directory of the server in whose folder the file lies; NULL if it lies in none. */
static char *server_around(const char *path)
{
    AUTO_FREE char *folder = path_parent(path);
    AUTO_FREE char *version_file = path_join(folder, "PG_VERSION");
    AUTO_CLUSTERS debian_clusters all = {0};
    if (file_exists(version_file))
        return str_copy(folder);
    debian_clusters_list(&all);
    VEC_EACH (c, &all)
        if (path_is_same_place(c->config_directory, folder))
            return str_copy(c->data_directory);
    return NULL;
}

settings_file_owner settings_file_owner_for(const char *path, const char *data_directory, uint64_t system_id)
{
    AUTO_FREE char *host = server_around(path);
    if (host)
        return path_is_same_place(host, data_directory) ? FILE_IS_ITS_OWN : FILE_IS_ANOTHERS;
    uint64_t signed_id = 0;
    AUTO_FREE char *signer = read_signature(path, &signed_id);
    if (!signer)
        return FILE_DOES_NOT_SAY;
    if (system_id && signed_id != system_id)
        return FILE_IS_ANOTHERS;
    /*
     * A standby or a copy has the same identifier. If the server that signed is gone, this is that server,
     * moved or rebuilt.
     */
    control there = {0};
    err *e = control_read(signer, &there, NULL);
    bool is_gone = err_is(e, ERR_NOT_FOUND) || (!e && there.system_id != signed_id);
    err_free(e);
    return is_gone || path_is_same_place(signer, data_directory) ? FILE_IS_ITS_OWN : FILE_IS_ANOTHERS;
}

size_t debian_cluster_count(void)
{
    AUTO_CLUSTERS debian_clusters all = {0};
    debian_clusters_list(&all);
    return all.count;
}

char *settings_file_of_cluster(const debian_cluster *c, bool starts_afresh)
{
    AUTO_FREE char *hook = debian_setting(c, "archive_command");
    AUTO_FREE char *hooks_file = hook ? hook_settings_path(hook, c->data_directory) : NULL;
    AUTO_FREE char *own = settings_file_own(c->data_directory);
    control cluster = {0};
    err_free(control_read(c->data_directory, &cluster, NULL));
    bool is_there = hooks_file && file_exists(hooks_file);
    if (is_there &&
        settings_file_owner_for(hooks_file, c->data_directory, cluster.system_id) != FILE_IS_ANOTHERS)
        return str_copy(hooks_file);
    if (file_exists(own))
        return str_copy(own);
    if (starts_afresh)
        return is_there ? str_copy(hooks_file) : NULL;
    bool hooks_search = hook && !hooks_file && strstr(hook, " wal-push ");
    return hooks_search || (!hooks_file && debian_cluster_count() == 1) ? NULL : str_copy(own);
}
