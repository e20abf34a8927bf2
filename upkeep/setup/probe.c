#include "upkeep/setup/probe.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "postgres/local_server.h"
#include "postgres/version_check.h"
#include "wal/objects/role.h"

err *setup_connect(const char *data_directory, const connection_config *config, session **out)
{
    return data_directory ? local_server_open(data_directory, config, out) : session_open(config, out);
}

err *setup_identify(session *server, cluster_identity *out)
{
    AUTO_ROWS PGresult *rows = NULL;
    TRY(session_query(server,
                      "SELECT system_identifier, bytes_per_wal_segment, pg_control_version "
                      "FROM pg_control_system(), pg_control_init()",
                      NULL, &rows));
    TRY(version_check_control((uint32_t)strtoul(PQgetvalue(rows, 0, 2), NULL, 10)));
    /* The identifier is unsigned but comes as a bigint, which strtoull wraps back. */
    *out = (cluster_identity){strtoull(PQgetvalue(rows, 0, 0), NULL, 10),
                              (uint32_t)strtoul(PQgetvalue(rows, 0, 1), NULL, 10)};
    return NULL;
}

err *setup_check_branch(archive *a, session *server)
{
    AUTO_FREE char *role = NULL;
    if (!archive_branch_name(a))
        return NULL;
    TRY(session_value(server, "SELECT current_setting($1, true)", ROLE_SETTING, &role));
    return role_check_setting(a, role);
}

bool setup_shares_disk(const archive *a, const char *data_directory)
{
    const char *location = archive_directory(a);
    struct stat data, stored;
    return location && stat(location, &stored) == 0 && stat(data_directory, &data) == 0 &&
           data.st_dev == stored.st_dev;
}

static err *read_back(store *s, const char *key)
{
    AUTO_BUF buf content = {0};
    AUTO_LISTING store_listing listing = {0};
    TRY(store_get(s, key, KIB, &content));
    if (!text_equal(buf_text(&content), key))
        return err_new(ERR_CORRUPT, "%s/%s came back with other content", store_location(s), key);
    TRY(store_list(s, &(store_query){.prefix = key}, &listing));
    return listing.count == 1 ? NULL : err_new(ERR_CORRUPT, "%s/%s is not listed", store_location(s), key);
}

err *setup_probe_store(archive *a)
{
    label key = label_of(OWN_FOLDER "check-%016" PRIx64, random64());
    TRY(store_create_bytes(archive_store(a), key.text, key.text, strlen(key.text)));
    err *e = read_back(archive_store(a), key.text);
    err *removal = store_remove_one(archive_store(a), key.text);
    if (!err_is(removal, ERR_DENIED))
        return err_first(e, removal);
    log_and_free(LOG_WARNING,
                 err_wrap(removal, "archiving works without deleting, but backups cannot tidy up"));
    return e;
}
