#include "wal/hooks.h"

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "postgres/lsn.h"
#include "postgres/pg_wal.h"
#include "wal/push.h"
#include "wal/standby.h"
#include "wal/worker/client.h"

static bool worker_takes(const worker_config *config, const char *name)
{
    wal_name parsed;
    return config->enabled && wal_name_parse(name, &parsed) && parsed.kind == WAL_SEGMENT;
}

/* The worker can outlive a rewind or a restore, so its word counts only for these very bytes. */
static err *push_through_worker(const worker_config *config, const char *path)
{
    AUTO_CLOSE int connection = -1;
    digest offered, stored;
    TRY(worker_ask(config, WORKER_PUSH, path_base(path), path, &connection));
    TRY(wal_file_digest(path, &offered));
    TRY(worker_await(connection, &stored, NULL));
    if (!digest_equal(offered, stored))
        return err_new(ERR_CONFLICT, "it stored other bytes under this name");
    return NULL;
}

static bool succeeded(err *by_worker)
{
    bool success = !by_worker;
    log_and_free(LOG_DEBUG, err_wrap(by_worker, "going without the worker"));
    return success;
}

static err *refuse_archive_in_data_directory(const worker_config *config, const char *path)
{
    const char *location = config->archive->store.location;
    AUTO_FREE char *data_directory = wal_file_data_directory(path);
    AUTO_FREE char *version_file = path_join(data_directory, "PG_VERSION");
    if (*location != '/' || !file_exists(version_file) || !path_is_within(location, data_directory))
        return NULL;
    return err_hint(err_new(ERR_INVALID, "the archive \"%s\" lies inside the data directory", location),
                    "name it by an absolute path on another disk");
}

err *hook_push(const worker_config *config, const char *path)
{
    archive *a = NULL;
    TRY(refuse_archive_in_data_directory(config, path));
    TRY(archive_open(config->archive, &a));
    err *e = NULL;
    if (!worker_takes(config, path_base(path)) || !succeeded(push_through_worker(config, path)))
        e = wal_push(a, path, PUSH_OFFERED, NULL);
    archive_close(a);
    return e;
}

static err *fetch_through_worker(const worker_config *config, const archive *a, const fetch_request *request)
{
    AUTO_CLOSE int connection = -1;
    staged_file segment = STAGED_NONE;
    TRY(worker_ask(config, WORKER_FETCH, request->name, request->destination, &connection));
    TRY(worker_await(connection, NULL, &segment.fd));
    err *e = wal_fetch_install(a, request, &segment);
    staged_close(&segment);
    return e;
}

static err *fetch(const worker_config *config, const fetch_request *request, bool *found)
{
    archive *a = NULL;
    TRY(archive_open(config->archive, &a));
    /* Only recovery reads forward; pg_rewind names its destinations differently and reads backward. */
    wal_name name;
    bool for_recovery =
        text_equal(path_base(request->destination), "RECOVERYXLOG") && wal_name_parse(request->name, &name);
    err *missed = for_recovery ? wal_fetch_prefetched(a, request) : NULL;
    *found = for_recovery && !missed;
    log_and_free(LOG_DEBUG, err_ignore(ERR_NOT_FOUND, missed));
    if (!*found && for_recovery && config->archive->engine.download_connections != 1 &&
        worker_takes(config, request->name))
        *found = succeeded(fetch_through_worker(config, a, request));
    err *e = *found ? NULL : wal_fetch(a, request, found);
    archive_close(a);
    return e;
}

err *hook_fetch(const worker_config *config, const fetch_request *request, bool *found)
{
    *found = false;
    err *e = standby_refuse_fallback(config, request);
    if (!e)
        e = fetch(config, request, found);
    standby_note_outcome(config, request, e != NULL);
    return e;
}
