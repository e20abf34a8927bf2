#include "backup/inspect/health.h"

#include <math.h>

#include "backup/catalog/gaps.h"
#include "backup/verify/continuity.h"
#include "base/log.h"
#include "postgres/commit_search.h"
#include "postgres/local_server.h"
#include "postgres/server.h"

typedef struct {
    replication *link;
    server_identity identity;
    history history;
} server_view;

static void server_view_free(server_view *view)
{
    replication_close(view->link);
    history_free(&view->history);
}

static err *ask_server(const watched_server *server, server_view *view)
{
    connection_config config = server->connection;
    postmaster running;
    AUTO_BUF buf text = {0};
    if (!local_server_is_named(&config)) {
        running = postmaster_of(server->data_directory);
        if (running.pid == 0)
            return err_new(ERR_TRANSIENT, "none is running in \"%s\"", server->data_directory);
        config.host = running.host;
        config.port = running.port.text;
    }
    config.wants_primary |= session_names_several_hosts(&config);
    TRY(replication_open(&config, &view->link));
    TRY(replication_identify(view->link, &view->identity));
    if (view->identity.timeline > 1)
        TRY(replication_history(view->link, view->identity.timeline, &text));
    return history_parse(view->identity.timeline, &text, &view->history);
}

static err *check_owner(archive *a, const server_identity *server)
{
    cluster_identity owner;
    TRY(archive_owner(a, &owner));
    return archive_check_owner(a, owner, (cluster_identity){server->system_id, server->segment_size});
}

static bool is_usable(err *about_server)
{
    bool usable = !about_server;
    log_and_free(LOG_WARNING, err_wrap(err_ignore(ERR_CANCELLED, about_server),
                                       "going by the archive alone, since the server cannot tell"));
    return usable;
}

static double age_of(const archive_health *health, instant when)
{
    return when ? (double)MAX(health->measured - when, 0) / MICROS_PER_SECOND : INFINITY;
}

/* A parent's backup restores a branch only with the WAL up to the fork. */
static bool leads_into(const archive_status *status, const history *h, const backup_info *backup)
{
    return backup_lies_on(backup, h) &&
           (backup->home == status->archive || timeline_reach(&status->model.tree, h, backup->start).end >=
                                                   branch_fork(&status->archive->branch));
}

/* Returns the backup from which recovery along this ancestry gets furthest, or NULL. */
static const backup_info *note_backups(const archive_status *status, const history *h, archive_health *out)
{
    const backup_info *latest = NULL;
    VEC_EACH (backup, &status->model.backups) {
        if (!leads_into(status, h, backup) || !backup_is_restorable(&status->model, backup))
            continue;
        out->last_backup = MAX(out->last_backup, backup->finish_time);
        latest = backup;
    }
    VEC_EACH (window, &status->windows) {
        if (!history_find(h, window->timeline->id) || !backup_lies_on(window->first, h))
            continue;
        out->window_from = window->first->finish_time;
        out->window_to = window_end_time(window);
    }
    return latest;
}

static uint64_t count_gaps(const archive_status *status)
{
    wal_gaps lost = {0}, expired = {0};
    VEC_EACH (t, &status->model.tree.timelines)
        if (!archive_inherits(status->archive, t->id))
            lineage_gaps(&status->model, t, &lost, &expired);
    uint64_t count = lost.count;
    VEC_FREE(&lost);
    VEC_FREE(&expired);
    return count;
}

/* WAL beyond a hole does not count, since recovery would not reach it. */
static lsn archived_until(const timeline_tree *tree, const history *h, const backup_info *latest)
{
    if (tree->timelines.count == 0)
        return 0;
    return latest ? timeline_reach(tree, h, latest->start).end : timeline_reach(tree, h, 0).head;
}

static void measure_lag(const server_view *view, lsn archived, archive_health *out)
{
    double seconds = 0;
    out->lag_bytes = view->identity.flushed - MIN(archived, view->identity.flushed);
    if (archived == 0)
        return;
    err *e = commit_age_beyond(view->link, &view->identity, &view->history, archived, &seconds);
    out->lag_is_exact = is_usable(e);
    if (out->lag_is_exact)
        out->lag_seconds = seconds;
}

err *health_load(archive *a, const watched_server *server, archive_status *status, archive_health *out)
{
    __attribute__((cleanup(server_view_free))) server_view view = {0};
    bool has_server = server && (server->data_directory || local_server_is_named(&server->connection));
    *out = (archive_health){.has_server = has_server};
    /* The server comes first, or all that it wrote while the archive was listed would count as lag. */
    out->reached_server = has_server && is_usable(ask_server(server, &view));
    out->measured = clock_now();
    TRY(status_load(a, status));
    out->reached_server = out->reached_server && is_usable(check_owner(a, &view.identity));

    const timeline_tree *tree = &status->model.tree;
    const history *h = out->reached_server         ? &view.history
                       : tree->timelines.count > 0 ? &VEC_LAST(&tree->timelines)->history
                                                   : NULL;
    const backup_info *latest = h ? note_backups(status, h, out) : NULL;
    out->gaps = count_gaps(status);
    out->stored_bytes = status->wal_bytes + status->backup_bytes;
    out->lag_seconds = age_of(out, out->window_to ? out->window_to : status->newest_wal);
    if (out->reached_server)
        measure_lag(&view, archived_until(tree, h, latest), out);
    return cancel_check();
}

err *health_check_lag(const archive_health *health, double limit)
{
    if (health->lag_seconds <= limit)
        return NULL;
    if (isinf(health->lag_seconds))
        return err_hint(err_new(ERR_NOT_FOUND, "the archive has no WAL"), "`wal-c check` tests archiving");
    err *e = err_new(ERR_INVALID, "the archive %s %s behind, and the limit is %s",
                     health->lag_is_exact ? "is" : "may be", format_duration(health->lag_seconds).text,
                     format_duration(limit).text);
    if (!health->has_server)
        return err_hint(e,
                        "a quiet cluster looks the same; name the server with -h or -D to tell them apart");
    return err_hint(e, "see the log of wal-receive, or pg_stat_archiver and the server's log");
}

err *health_check_backup_age(const archive_health *health, double limit)
{
    double age = age_of(health, health->last_backup);
    if (age <= limit)
        return NULL;
    return err_hint(isinf(age)
                        ? err_new(ERR_NOT_FOUND, "the archive has no backup that can be restored")
                        : err_new(ERR_INVALID, "the newest usable backup is %s old, and the limit is %s",
                                  format_duration(age).text, format_duration(limit).text),
                    "run `wal-c backup-push`");
}
