#include "backup/restore/start.h"

#include "backup/restore/new_timeline.h"
#include "base/file.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/text.h"
#include "postgres/control.h"
#include "postgres/postmaster.h"
#include "postgres/server.h"

#define POLL_SECONDS 0.02
#define PROGRESS_SECONDS 0.2
#define STOP_SECONDS 60

typedef struct {
    const start_job *job;
    const restore_request *request;
    managed_server server;
    session *connection;
    server_limits limits; /* that the configuration is known to meet */
} starter;

static err *log_in(starter *s)
{
    postmaster running = postmaster_of(s->server.data_directory);
    connection_config config = s->request->connection;
    config.host = running.host;
    config.port = running.port.text;
    /* PGDATABASE may name one that was skipped. */
    if (s->job->skipped->count > 0)
        config.database = "postgres";
    return s->connection ? NULL : session_open(&config, &s->connection);
}

static void log_out(starter *s)
{
    session_close(s->connection);
    s->connection = NULL;
}

static err *is_paused(starter *s, bool *paused)
{
    *paused = false;
    err *e = log_in(s);
    if (!e)
        e = session_is_true(s->connection, "SELECT pg_is_wal_replay_paused()", paused);
    if (!e || err_is(e, ERR_CANCELLED) || s->connection || !server_is_running(s->server.data_directory))
        return e;
    log_and_free(LOG_WARNING, err_wrap(e, "not waiting for the pause, which the server's log will announce"));
    *paused = true;
    return NULL;
}

static err *has_arrived(starter *s, const control *cluster, bool *arrived)
{
    *arrived = postmaster_of(s->server.data_directory).ready;
    if (*arrived && s->request->pause)
        return is_paused(s, arrived);
    *arrived &= s->request->standby || cluster->state == CLUSTER_IN_PRODUCTION;
    return NULL;
}

/* Replay records the primary's new limits in pg_control, and then pauses or stops if it takes queries. */
static bool meets_higher_limits(const starter *s, control *cluster)
{
    server_limits known = s->limits;
    err_free(control_read(s->server.data_directory, cluster, NULL));
    return (s->request->standby || s->request->pause) && limits_raise(&known, &cluster->limits);
}

static err *await_arrival(starter *s)
{
    const recovery_plan *plan = s->job->setup->plan;
    lsn from = segment_start(plan->backup->start, s->job->segment_size);
    progress *bar =
        progress_start("replaying WAL", (s->request->standby ? plan->backup->finish : plan->end) - from);
    control cluster = {0};
    bool arrived = false;
    err *e = NULL;
    for (double shown = 0; !e && !meets_higher_limits(s, &cluster);) {
        if ((e = has_arrived(s, &cluster, &arrived)) || arrived)
            break;
        if (clock_elapsed() - shown > PROGRESS_SECONDS) {
            wal_name newest = newest_replayed_segment(s->server.data_directory);
            progress_set(bar, MAX(wal_name_start(&newest, s->job->segment_size), from) - from);
            shown = clock_elapsed();
        }
        e = server_is_running(s->server.data_directory)
                ? cancel_sleep(POLL_SECONDS)
                : err_new(ERR_SYSTEM, "the server stopped during recovery");
    }
    progress_end(bar);
    return e;
}

static err *stop_if_running(void *server)
{
    return server_is_running(((managed_server *)server)->data_directory) ? server_stop(server) : NULL;
}

static err *recover(starter *s)
{
    /* Given here as well as in the file, a setting does not count as awaiting a restart once the file is
     * gone. */
    AUTO_FREE char *options = recovery_config_options(s->job->setup);
    for (;;) {
        err *e = server_start(&s->server, options);
        if (!e)
            e = server_explain(&s->server, await_arrival(s));
        control cluster = {0};
        if (err_is(e, ERR_CANCELLED) || !meets_higher_limits(s, &cluster))
            return e ? e : server_forget_options(&s->server);
        err_free(e);
        bool raised = false;
        log_out(s);
        limits_raise(&s->limits, &cluster.limits);
        TRY(stop_if_running(&s->server));
        TRY(recovery_config_raise_limits(s->server.data_directory, &s->limits, &raised));
    }
}

/* A shutdown finishes the segment too, and needs no password. */
static err *secure_timeline(starter *s, const history *promoted)
{
    err *e = log_in(s);
    if (!e)
        e = session_query(s->connection, "SELECT pg_switch_wal()", NULL, NULL);
    if (err_is(e, ERR_CANCELLED))
        return e;
    if (e) {
        log_info("restarting the server to archive its first segment, since it cannot be told to (%s)",
                 err_message(e));
        err_free(e);
        log_out(s);
        TRY(server_stop(&s->server));
        TRY(server_start(&s->server, NULL));
    }
    return new_timeline_secure(s->job->archive, s->connection, s->server.data_directory, promoted,
                               s->request->wal_timeout);
}

/* Their files are zeros, on which autovacuum would fail for ever. */
static void drop_skipped_databases(starter *s)
{
    VEC_EACH (database, s->job->skipped) {
        err *e = log_in(s);
        if (!e)
            e = session_drop_database(s->connection, (*database)->oid);
        log_and_free(LOG_WARNING, err_wrap(e, "drop the empty shell of database \"%s\"", (*database)->text));
    }
}

static err *start(starter *s, history *promoted)
{
    err *e = recover(s);
    if (e && s->request->is_disposable)
        return e;
    if (err_is(e, ERR_CANCELLED) && server_is_running(s->server.data_directory)) {
        log_info("stopping the server; starting it again resumes its recovery");
        log_and_free(LOG_WARNING, run_shielded(STOP_SECONDS, stop_if_running, &s->server));
    }
    if (e && !err_is(e, ERR_CANCELLED) && !server_is_running(s->server.data_directory))
        log_info("the files are in place: add --delta to try again without downloading them");
    if (e || s->request->standby || s->request->pause)
        return e;
    TRY(new_timeline_history(s->server.data_directory, promoted));
    drop_skipped_databases(s);
    return s->job->setup->plan->is_copy ? NULL : secure_timeline(s, promoted);
}

err *start_and_recover(const start_job *job, history *promoted)
{
    const recovery_setup *setup = job->setup;
    AUTO_FREE char *log_path = path_join(setup->data_directory, STARTUP_LOG);
    starter s = {.job = job,
                 .request = setup->request,
                 .server = {job->programs, setup->data_directory, log_path, setup->request->hidden_variables,
                            setup->request->is_disposable},
                 .limits = setup->limits};
    log_info("starting the server, which logs to \"%s\"", log_path);
    err *e = start(&s, promoted);
    log_out(&s);
    return e;
}
