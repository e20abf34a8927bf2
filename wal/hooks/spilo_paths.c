#include "wal/hooks/spilo_paths.h"

#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "postgres/control.h"
#include "postgres/pg_wal.h"

/* NULL unless `location` is the older path and the data directory tells its version. */
static char *newer_location(const char *location, const char *data_directory)
{
    AUTO_FREE char *path = path_join(data_directory, "PG_VERSION");
    AUTO_BUF buf text = {0};
    if (!strstr(location, "/spilo/") || !text_ends_with(location, "/wal") ||
        !err_succeeded(file_read_all(path, &text)) || text.length == 0)
        return NULL;
    const char *version = text_trim(text.data);
    return text_consists_of(version, TEXT_DIGITS) ? path_join(location, version) : NULL;
}

/* The first call fails if the store does. After it, ERR_INVALID can only mean no archive, or another's. */
static err *look_for_cluster(archive *a, const control *local, bool *holds)
{
    cluster_identity owner;
    TRY(archive_is_established(a, &(bool){false}));
    err *e = archive_owner(a, &owner);
    if (!e)
        e = archive_check_owner(a, owner, (cluster_identity){local->system_id, local->segment_size});
    *holds = !e;
    return err_ignore(ERR_INVALID, e);
}

static err *holds_cluster(const archive_config *config, const control *local, bool *holds)
{
    archive *a = NULL;
    const char *directory = store_config_directory(&config->store);
    *holds = false;
    if (directory && !file_exists(directory))
        return NULL;
    TRY(archive_open(config, &a));
    err *e = look_for_cluster(a, local, holds);
    archive_close(a);
    return e;
}

err *hook_fetch_for_spilo(const worker_config *config, const fetch_request *request, bool *found)
{
    AUTO_FREE char *data_directory = wal_destination_data_directory(request->destination);
    AUTO_FREE char *location = newer_location(config->archive->store.location, data_directory);
    control local;
    if (!location || !err_succeeded(control_read(data_directory, &local, NULL)))
        return hook_fetch(config, request, found);

    archive_config newer_archive = *config->archive;
    newer_archive.store.location = location;
    worker_config newer = *config;
    newer.archive = &newer_archive;
    newer.enabled = false; /* the worker is the older path's */

    bool older_holds = false, newer_holds = false;
    *found = false;
    TRY(holds_cluster(config->archive, &local, &older_holds));
    if (older_holds)
        TRY(hook_fetch(config, request, found));
    if (*found)
        return NULL;
    TRY(holds_cluster(&newer_archive, &local, &newer_holds));
    if (newer_holds)
        return hook_fetch(&newer, request, found);
    /* If neither holds it, this gives the reason. */
    return older_holds ? NULL : hook_fetch(config, request, found);
}
