/*
 * Starts a new server, and waits until it has done what it was made for.
 *
 * A server that takes queries during recovery stops or pauses where the WAL raises a limit such as
 * max_connections above its own, so we raise the setting and start it again. Success for a server that
 * archives includes its new timeline being in the archive. After any failure the server is stopped, since
 * clients would take one that runs for a finished restore.
 */
#include "recovery/start/start.h"

#include <errno.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/progress.h"
#include "base/staged.h"
#include "postgres/control.h"
#include "postgres/halt.h"
#include "postgres/local_server.h"
#include "postgres/postmaster.h"
#include "postgres/server.h"
#include "postgres/versions.h"
#include "recovery/start/new_timeline.h"
#include "wal/hooks/quick_promotion.h"

#define QUICKEST_POLL_SECONDS 0.002
#define SLOWEST_POLL_SECONDS 0.02
#define PROGRESS_SECONDS 0.2
#define STOP_SECONDS 30
#define SHORT_REPLAY_BYTES GIB
#define FEWEST_FREE_SEGMENTS 2

typedef struct {
    const start_job *job;
    const new_server *server;
    managed_server process;
    session *connection;
    server_limits limits; /* that the configuration is known to meet */
} starter;

static err *log_in(starter *s)
{
    const strings *wanted = &s->server->only_databases;
    connection_config config = s->server->connection;
    /* PGDATABASE may name one that was skipped. */
    if (s->job->skipped->count > 0)
        config.database = "postgres";
    return s->connection ? NULL
                         : local_server_enter(s->process.data_directory, &config,
                                              wanted->count > 0 ? wanted->items[0] : NULL, &s->connection);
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
    if (!e || err_is(e, ERR_CANCELLED) || s->connection || !server_is_running(s->process.data_directory))
        return e;
    log_and_free(LOG_WARNING, err_wrap(e, "not waiting for the pause, which the server's log will announce"));
    *paused = true;
    return NULL;
}

static err *has_arrived(starter *s, const control *cluster, bool *arrived)
{
    *arrived = postmaster_of(s->process.data_directory).ready;
    if (*arrived && new_server_pauses(s->server))
        return is_paused(s, arrived);
    *arrived &= new_server_is_standby(s->server) || cluster->state == CLUSTER_IN_PRODUCTION;
    return NULL;
}

/* Replay records the primary's new limits in pg_control, and then pauses or stops if it takes queries. */
static bool meets_higher_limits(const starter *s, control *cluster)
{
    server_limits known = s->limits;
    err_free(control_read(s->process.data_directory, cluster, NULL));
    return new_server_stays_in_recovery(s->server) && limits_raise(&known, &cluster->limits);
}

static err *await_arrival(starter *s)
{
    const recovery_plan *plan = s->job->setup->plan;
    lsn from = segment_start(plan->backup->start, s->job->segment_size);
    progress *bar = progress_start(
        "replaying WAL", (new_server_is_standby(s->server) ? plan->backup->finish : plan->end) - from);
    control cluster = {0};
    bool arrived = false;
    err *e = NULL;
    for (double began = clock_elapsed(), shown = 0; !e && !meets_higher_limits(s, &cluster);) {
        if ((e = has_arrived(s, &cluster, &arrived)) || arrived)
            break;
        if (clock_elapsed() - shown > PROGRESS_SECONDS) {
            wal_name newest = newest_replayed_segment(s->process.data_directory);
            progress_set(bar, MAX(wal_name_start(&newest, s->job->segment_size), from) - from);
            shown = clock_elapsed();
        }
        e = server_is_running(s->process.data_directory)
                ? cancel_sleep(
                      CLAMP((clock_elapsed() - began) / 200, QUICKEST_POLL_SECONDS, SLOWEST_POLL_SECONDS))
                : err_new(ERR_SYSTEM, "the server stopped during recovery");
    }
    progress_end(bar);
    return e;
}

static err *stop_if_running(void *server)
{
    return server_is_running(((managed_server *)server)->data_directory) ? server_stop(server) : NULL;
}

/*
 * Only where every moment counts. Until the checkpoint, a crash replays all the WAL again, which would fail
 * on the files of skipped databases.
 */
static bool promotes_quickly(const starter *s)
{
    return new_server_starts_unfinished(s->server) && !new_server_stays_in_recovery(s->server) &&
           s->job->setup->hooks != HOOKS_NONE && s->job->skipped->count == 0;
}

/*
 * A server that reads ahead asks twice for the first missing segment. That gains nothing while every page
 * comes with the WAL, and a short replay still has it in memory when it changes again.
 */
static bool need_not_read_ahead(const starter *s)
{
    const recovery_plan *plan = s->job->setup->plan;
    control cluster = {0};
    err_free(control_read(s->process.data_directory, &cluster, NULL));
    return version_has(plan->backup->server_version, PG_HAS_RECOVERY_PREFETCH) && cluster.logs_whole_pages &&
           plan->end - plan->backup->start <= SHORT_REPLAY_BYTES &&
           !conf_settings_find(&s->job->setup->fit->wanted.settings, "recovery_prefetch");
}

static err *start_and_await(starter *s, const char *options)
{
    err *e = server_start(&s->process, options);
    return e ? e : server_explain(&s->process, await_arrival(s));
}

static err *recover(starter *s)
{
    /* Given here as well as in the file, a setting does not count as awaiting a restart once the file is
     * gone. */
    AUTO_FREE char *options = recovery_config_options(s->job->setup);
    if (promotes_quickly(s))
        str_replace(&options, str_format("%s -c " QUICK_PROMOTION_SETTING "%s", options,
                                         need_not_read_ahead(s) ? " -c recovery_prefetch=off" : ""));
    for (;;) {
        err *e = start_and_await(s, options);
        control cluster = {0};
        if (err_is(e, ERR_CANCELLED) || !meets_higher_limits(s, &cluster))
            return e ? e : server_forget_options(&s->process);
        err_free(e);
        log_out(s);
        limits_raise(&s->limits, &cluster.limits);
        TRY(stop_if_running(&s->process));
        TRY(recovery_config_raise_limits(s->process.data_directory, &s->limits));
    }
}

/* Gets the new timeline's first segment archived. If we cannot log in to switch it, a restart ends it too. */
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
        TRY(server_stop(&s->process));
        TRY(server_start(&s->process, NULL));
    }
    return new_timeline_secure(s->job->setup->archive, s->connection, s->process.data_directory, promoted,
                               s->server->wal_timeout);
}

static err *drop_databases(starter *s)
{
    TRY(log_in(s));
    VEC_EACH (database, s->job->skipped)
        TRY(err_wrap(session_drop_database(s->connection, (*database)->oid), "\"%s\"", (*database)->text));
    return NULL;
}

/* For a moment the server trusts a socket that only this user can reach, and listens nowhere else. */
static err *drop_databases_in_private(starter *s, const char *folder)
{
    static const char rule[] = "local all all trust\n";
    AUTO_FREE char *rules = path_join(folder, "hba.conf");
    AUTO_FREE char *options =
        str_format("-c hba_file=%s -c unix_socket_directories=%s -c listen_addresses=", rules, folder);
    TRY(file_replace(rules, rule, sizeof rule - 1));
    TRY(server_stop(&s->process));
    TRY(server_start(&s->process, options));
    log_and_free(LOG_WARNING, err_wrap(drop_databases(s), "drop the empty shells of the other databases"));
    log_out(s);
    TRY(server_stop(&s->process));
    return server_start(&s->process, NULL);
}

/* The skipped databases' files hold only zeros, on which autovacuum would fail for ever. */
static err *drop_skipped_databases(starter *s)
{
    char folder[] = "/tmp/wal-c.XXXXXX";
    err *e = s->job->skipped->count > 0 ? drop_databases(s) : NULL;
    if (!e || err_is(e, ERR_CANCELLED))
        return e;
    log_info("restarting the server to drop the other databases, since it cannot be told to (%s)",
             err_message(e));
    err_free(e);
    log_out(s);
    if (!mkdtemp(folder))
        return err_errno("create \"%s\"", folder);
    e = drop_databases_in_private(s, folder);
    return err_first(e, path_remove_all(folder));
}

/* The first of the server's places that has no room for a few more segments; NULL if all have. */
static char *full_place(const starter *s)
{
    const char *root = s->process.data_directory;
    AUTO_FREE char *links = path_join(root, "pg_tblspc");
    AUTO_STRINGS strings places = {0}, tablespaces = {0};
    strings_add(&places, str_copy(root));
    strings_add(&places, path_join(root, "pg_wal"));
    err_free(dir_list(links, &tablespaces));
    VEC_EACH (name, &tablespaces)
        strings_add(&places, path_join(links, *name));
    uint64_t room = 0;
    VEC_EACH (place, &places)
        if (machine_free_space(*place, &room) && room < FEWEST_FREE_SEGMENTS * (uint64_t)s->job->segment_size)
            return realpath(*place, NULL);
    return NULL;
}

/* A server whose disk is full may be unable to log that. */
static err *advise_after_failure(const starter *s, err *e)
{
    const char *log = err_advice(e) ? err_advice(e) : "";
    AUTO_FREE char *full = full_place(s);
    bool says_so = err_is_full(e) || strstr(log, strerror(ENOSPC)) || strstr(log, strerror(EDQUOT));
    if (!full && !says_so) {
        log_info(
            "the files are in place: correct the configuration with --set or in those files, and add --delta "
            "to try again, which keeps your corrections and downloads only what replay has changed");
        return e;
    }
    err *named = full ? err_new(ERR_SYSTEM, "the disk of \"%s\" is full: %s", full, err_message(e))
                      : err_new(ERR_SYSTEM, "a disk is full: %s", err_message(e));
    return err_first(err_hint(named,
                              "make room, and run the same command with --delta added, which keeps the files "
                              "that are there%s%s",
                              *log ? "; " : "", log),
                     e);
}

static err *halt(void *server)
{
    return server_halt(((managed_server *)server)->data_directory);
}

/* A clean shutdown waits for the archiver, which may be what has failed, so a halt follows it. */
static err *stop_after_failure(starter *s, err *e)
{
    if (!e || new_server_is_throwaway(s->server) || !server_is_running(s->process.data_directory))
        return e;
    log_out(s);
    log_info("stopping the server, so that nobody takes it for a finished one");
    log_and_free(LOG_DEBUG, run_shielded(STOP_SECONDS, stop_if_running, &s->process));
    log_and_free(LOG_ERROR,
                 err_wrap(run_shielded(STOP_SECONDS, halt, &s->process), "the server is still running"));
    return e;
}

static err *start(starter *s, history *promoted)
{
    err *e = stop_after_failure(s, recover(s));
    /* Whoever mends the recovery may restart it as a standby, or with another restore_command. */
    if (e && promotes_quickly(s))
        err_free(server_forget_options(&s->process));
    if (e && new_server_is_throwaway(s->server))
        return e;
    AUTO_FREE char *again = server_command(s->process.data_directory, "start");
    if (err_is(e, ERR_CANCELLED))
        log_info("this resumes its recovery: %s", again);
    else if (e)
        return advise_after_failure(s, e);
    if (e || new_server_stays_in_recovery(s->server))
        return e;
    TRY(promotes_quickly(s) ? quick_promotion_forget(s->process.data_directory) : NULL);
    TRY(new_timeline_history(s->process.data_directory, promoted));
    TRY(drop_skipped_databases(s));
    if (new_server_is_copy(s->server))
        return NULL;
    if (new_server_starts_unfinished(s->server))
        log_info("the server takes writes; waiting until its new timeline is archived");
    e = secure_timeline(s, promoted);
    if (e)
        log_info("its recovery is complete; once it can archive, start it with: %s", again);
    return e;
}

/* `log_path` is borrowed. */
static starter starter_for(const start_job *job, const char *log_path)
{
    const recovery_setup *setup = job->setup;
    return (starter){.job = job,
                     .server = setup->server,
                     .process = {job->programs, setup->data_directory, log_path,
                                 setup->server->hidden_variables, new_server_is_throwaway(setup->server)},
                     .limits = setup->limits};
}

err *start_and_recover(const start_job *job, history *promoted)
{
    AUTO_FREE char *log_path = server_log_path(job->setup->data_directory);
    starter s = starter_for(job, log_path);
    log_info("starting the server, which logs to \"%s\"", log_path);
    err *e = stop_after_failure(&s, start(&s, promoted));
    log_out(&s);
    return e;
}

err *start_undo_on_failure(const start_job *job, err *e)
{
    AUTO_FREE char *log_path = server_log_path(job->setup->data_directory);
    starter s = starter_for(job, log_path);
    return stop_after_failure(&s, e);
}
