#include "upkeep/setup/settings_file.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "backup/format/layout.h"
#include "base/file.h"
#include "base/text.h"
#include "postgres/control.h"
#include "postgres/debian.h"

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
    /* A standby or a copy has the same identifier. If the signer is gone, it has moved here or was rebuilt
     * here. */
    control there = {0};
    err *e = control_read(signer, &there, NULL);
    bool is_gone = err_is(e, ERR_NOT_FOUND) || (!e && there.system_id != signed_id);
    err_free(e);
    return is_gone || path_is_same_place(signer, data_directory) ? FILE_IS_ITS_OWN : FILE_IS_ANOTHERS;
}
