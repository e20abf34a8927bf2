#include "backup/restore/start.h"

#include <string.h>

#include "backup/push/wal_wait.h"
#include "backup/restore/recovery_config.h"
#include "base/file.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/text.h"
#include "postgres/control.h"
#include "postgres/server.h"

#define POLL_SECONDS 0.02
#define PROGRESS_SECONDS 0.2
#define STOP_SECONDS 60

/* The last name of this kind, once `suffix` is cut off, in a folder of pg_wal. */
static void newest_wal_name(const char *data_directory, const char *folder, const char *suffix,
                            wal_file_kind kind, wal_name *newest)
{
    AUTO_FREE char *path = str_format("%s/pg_wal/%s", data_directory, folder);
    AUTO_STRINGS strings files = {0};
    err_free(dir_list(path, &files));
    VEC_EACH (file, &files) {
        wal_name name;
        if (!text_ends_with(*file, suffix))
            continue;
        (*file)[strlen(*file) - strlen(suffix)] = '\0';
        if (wal_name_parse(*file, &name) && name.kind == kind)
            *newest = name;
    }
}

/* The server marks each segment that it fetches, which shows its progress without a connection. */
static lsn replay_position(const start_job *job)
{
    wal_name done = {0}, ready = {0};
    newest_wal_name(job->data_directory, "archive_status", ".done", WAL_SEGMENT, &done);
    newest_wal_name(job->data_directory, "archive_status", ".ready", WAL_SEGMENT, &ready);
    return MAX(wal_name_start(&done, job->segment_size), wal_name_start(&ready, job->segment_size));
}

static bool is_promoted(const char *data_directory)
{
    control cluster = {0};
    err_free(control_read(data_directory, &cluster, NULL));
    return cluster.state == CLUSTER_IN_PRODUCTION && postmaster_of(data_directory).ready;
}

static err *await_promotion(const start_job *job)
{
    lsn from = segment_start(job->plan->backup->start, job->segment_size);
    progress *bar = progress_start("replaying WAL", job->plan->end - from);
    err *e = NULL;
    for (double shown = 0; !e && !is_promoted(job->data_directory);) {
        if (clock_elapsed() - shown > PROGRESS_SECONDS) {
            lsn position = replay_position(job);
            progress_set(bar, MAX(position, from) - from);
            shown = clock_elapsed();
        }
        e = server_is_running(job->data_directory)
                ? cancel_sleep(POLL_SECONDS)
                : err_new(ERR_SYSTEM, "the server stopped during recovery");
    }
    progress_end(bar);
    return e;
}

static err *read_new_history(const start_job *job, history *promoted)
{
    wal_name newest = {0};
    newest_wal_name(job->data_directory, "", "", WAL_TIMELINE_HISTORY, &newest);
    AUTO_FREE char *path =
        str_format("%s/pg_wal/%s", job->data_directory, history_name(newest.timeline).text);
    AUTO_BUF buf text = {0};
    TRY(file_read_all(path, &text));
    return history_parse(newest.timeline, &text, promoted);
}

static err *switch_segment(const start_job *job, session **connection)
{
    postmaster running = postmaster_of(job->data_directory);
    connection_config config = job->request->connection;
    config.host = running.host;
    config.port = running.port.text;
    TRY(session_open(&config, connection));
    return session_query(*connection, "SELECT pg_switch_wal()", NULL, NULL);
}

/* A shutdown finishes the segment too, and needs no password. */
static err *switch_segment_by_restart(const managed_server *s, err *why)
{
    if (err_is(why, ERR_CANCELLED))
        return why;
    log_info("restarting the server to archive its first segment, since it cannot be told to (%s)",
             err_message(why));
    err_free(why);
    TRY(server_stop(s));
    return server_start(s, NULL);
}

/* Until then, losing this node too would lose the new timeline. The server archives history files first. */
static err *await_first_segment(const start_job *job, const managed_server *s, const history *promoted)
{
    session *connection = NULL;
    err *e = switch_segment(job, &connection);
    if (e) {
        session_close(connection);
        connection = NULL;
        e = switch_segment_by_restart(s, e);
    }
    lsn fork = VEC_LAST(promoted)->begin;
    if (!e)
        e = wal_wait_for(&(wal_wait){job->archive, connection, job->data_directory, false, promoted,
                                     job->segment_size, job->request->wal_timeout},
                         fork, fork + 1);
    session_close(connection);
    return err_wrap(e, "the server is up, but is not archiving");
}

static err *stop_server(void *s)
{
    return server_stop(s);
}

static err *recover(const start_job *job, managed_server *s)
{
    /*
     * Without hot standby, replay does not stop where the old primary raised max_connections. Given here as
     * well as in the file, a setting does not count as awaiting a restart once the file is gone.
     */
    AUTO_FREE char *options = str_format("-c hot_standby=off -c recovery_target_timeline=%s",
                                         recovery_timeline_setting(job->plan).text);
    err *e = server_start(s, options);
    if (!e)
        e = server_explain(s, await_promotion(job));
    if (err_is(e, ERR_CANCELLED) && server_is_running(job->data_directory)) {
        log_info("stopping the server; starting it again resumes its recovery");
        log_and_free(LOG_WARNING, run_shielded(STOP_SECONDS, stop_server, s));
    }
    return e ? e : server_forget_options(s);
}

err *start_and_recover(const start_job *job, history *promoted)
{
    AUTO_FREE char *log_path = path_join(job->data_directory, STARTUP_LOG);
    managed_server s = {job->programs, job->data_directory, log_path, job->request->hidden_variables};
    log_info("starting the server, which logs to \"%s\"", log_path);
    TRY(recover(job, &s));
    TRY(read_new_history(job, promoted));
    return job->plan->is_copy ? NULL : await_first_segment(job, &s, promoted);
}
