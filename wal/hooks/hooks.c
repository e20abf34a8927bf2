#include "wal/hooks/hooks.h"

#include "archive/outages.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "postgres/lsn.h"
#include "postgres/pg_wal.h"
#include "postgres/postmaster.h"
#include "postgres/tablespace_fence.h"
#include "wal/hooks/promotion_gate.h"
#include "wal/hooks/quick_promotion.h"
#include "wal/hooks/replay_hold.h"
#include "wal/hooks/served_again.h"
#include "wal/hooks/standby_retry.h"
#include "wal/hooks/streamed_backlog.h"
#include "wal/hooks/tablespace_guard.h"
#include "wal/objects/known_archives.h"
#include "wal/objects/push.h"
#include "wal/timeline/skipped.h"
#include "wal/worker/client.h"
#include "wal/writer/watcher.h"

static bool worker_takes(const worker_config *config, const char *name)
{
    wal_name parsed;
    return config->enabled && wal_name_parse(name, &parsed) && parsed.kind == WAL_SEGMENT;
}

/*
 * The worker may have stored this name before a rewind or a restore, so we compare its digest with the
 * file's.
 */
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

static err *refuse_archive_in_data_directory(const worker_config *config, const char *data_directory)
{
    const char *location = store_config_directory(&config->archive->store);
    if (!location || !dir_has(data_directory, "PG_VERSION") || !path_is_within(location, data_directory))
        return NULL;
    return err_hint(err_new(ERR_INVALID, "the archive \"%s\" lies inside the data directory", location),
                    "name it by an absolute path on another disk");
}

/*
 * Follow-up work after a push. Failures are only logged: the file is stored, and the watcher retries the
 * term.
 */
static void note_success(const worker_config *config, archive *a, const char *path,
                         const push_outcome *outcome)
{
    AUTO_FREE char *data_directory = wal_file_data_directory(path);
    wal_name name;
    if (!wal_name_parse(path_base(path), &name))
        return;
    bool is_promotion = name.kind == WAL_TIMELINE_HISTORY && server_runs_as_primary(data_directory) &&
                        name.timeline == pg_wal_newest_history(data_directory);
    /* Nothing here may wait for a first archive that is down. */
    bool first_has_it = outcome->holders.count > 0 ? outcome->holders.items[0] == a : !archive_is_down(a);
    archive *holder = outcome->holders.count > 0 ? outcome->holders.items[0] : a;
    /* This comes first, since the checkpoint after a promotion removes the segments that were streamed. */
    if (is_promotion)
        log_and_free(LOG_WARNING, streamed_backlog_offer(holder, data_directory, name.timeline));
    if (is_promotion && outcome->created && first_has_it)
        log_and_free(LOG_WARNING,
                     watcher_note_promotion(config, a, data_directory, name.timeline,
                                            promotion_gate_was_unclaimed(data_directory, name.timeline)));
    if (name.kind == WAL_SEGMENT && first_has_it)
        log_and_free(LOG_WARNING, known_archives_add(a, data_directory));
}

err *hook_push(const worker_config *config, const char *path)
{
    archive *a = NULL;
    push_outcome outcome = {0};
    AUTO_FREE char *data_directory = wal_file_data_directory(path);
    TRY(refuse_archive_in_data_directory(config, data_directory));
    if (skipped_is_stand_in(path))
        return NULL;
    /* Under Patroni, this is the first that we hear of a promotion. */
    if (fence_stands(data_directory) && server_runs_as_primary(data_directory))
        log_and_free(LOG_WARNING, fence_lift(data_directory));
    TRY(archive_open(config->archive, &a));
    err *e = NULL;
    if (!worker_takes(config, path_base(path)) || !succeeded(push_through_worker(config, path)))
        e = wal_push(a, path, PUSH_OFFERED, &outcome);
    if (!e) {
        wal_push_mark_whole(path, &outcome);
        note_success(config, a, path, &outcome);
    }
    bool needs_keeper = !e && config->start_keeper && mirrors_are_due(a);
    archive_close(a);
    if (needs_keeper)
        config->start_keeper(config, data_directory);
    if (!e)
        replay_hold_drop(config, path);
    const char *name = path_base(path);
    if (!e && !config->reach)
        log_and_free(LOG_WARNING,
                     watcher_ensure(config, data_directory, 0, worker_takes(config, name) ? name : NULL));
    return e;
}

static err *fetch_through_worker(const worker_config *config, archive *a, const fetch_request *request)
{
    AUTO_CLOSE int connection = -1;
    AUTO_STAGED staged_file segment = STAGED_NONE;
    TRY(worker_ask(config, WORKER_FETCH, request->name, request->destination, &connection));
    TRY(worker_await(connection, NULL, &segment.fd));
    return wal_fetch_install(a, request, &segment);
}

static err *fetch(const worker_config *config, const fetch_request *request, bool *found)
{
    archive *a = NULL;
    *found = served_again(request->name, request->destination) || wal_fetch_prefetched_history(request);
    if (*found)
        return NULL;
    TRY(archive_open(config->archive, &a));
    /* Only recovery reads forward; pg_rewind names its destinations differently and reads backward. */
    wal_name name;
    bool for_recovery = wal_file_is_for_replay(request->destination) && wal_name_parse(request->name, &name);
    err *missed = for_recovery ? wal_fetch_prefetched(a, request) : NULL;
    *found = for_recovery && !missed;
    log_and_free(LOG_DEBUG, err_ignore(ERR_NOT_FOUND, missed));
    if (!*found && for_recovery && config->archive->engine.download_connections != 1 &&
        worker_takes(config, request->name) && !fetch_expects_absence(request))
        *found = succeeded(fetch_through_worker(config, a, request));
    err *e = *found ? NULL : wal_fetch(a, request, found);
    archive_close(a);
    return e;
}

err *hook_fetch(const worker_config *config, const fetch_request *request, bool *found)
{
    *found = false;
    bool is_absent = false;
    err *e = standby_refuse_fallback(config, request, &is_absent);
    if (!e)
        e = quick_promotion_request(request->destination);
    if (!e)
        e = promotion_gate_before_fetch(config, request);
    if (!e && !is_absent)
        e = fetch(config, request, found);
    if (!e && !*found)
        e = promotion_gate_after_absent(config, request);
    AUTO_FREE char *data_directory = wal_file_data_directory(request->destination);
    if (wal_file_is_for_replay(request->destination))
        log_and_free(LOG_WARNING, tablespace_guard_streamed(data_directory, request->name, *found));
    standby_note_outcome(config, request, e != NULL, *found);
    if (!e && *found)
        replay_hold_advance(config, request);
    return e;
}
