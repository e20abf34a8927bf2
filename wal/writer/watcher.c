#include "wal/writer/watcher.h"

#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "postgres/control.h"
#include "postgres/ownership.h"
#include "postgres/pg_wal.h"
#include "postgres/postmaster.h"
#include "wal/objects/role.h"
#include "wal/writer/branch_end.h"
#include "wal/writer/holder.h"
#include "wal/writer/watcher_lock.h"

#define TICK_MILLISECONDS 100
#define SECONDS_BETWEEN_ATTEMPTS 1
#define SECONDS_AFTER_KILL 0.5
/* A read that hangs on a dead connection must end in time for the next one to answer a question. */
#define STALL_SECONDS 2

typedef struct {
    const worker_config *config;
    const char *data_directory;
    timeline_id becoming;
    watcher_lock lock;
    postmaster run; /* that is being watched */
} watcher;

/* The server writes its history file at the moment of its promotion. */
static instant promotion_time(const char *data_directory, timeline_id timeline)
{
    AUTO_FREE char *path = str_format("%s/pg_wal/%s", data_directory, history_name(timeline).text);
    struct stat status;
    if (stat(path, &status) != 0)
        return 0;
    return status.st_mtim.tv_sec * MICROS_PER_SECOND + status.st_mtim.tv_nsec / 1000;
}

static holder holder_for(archive *a, const char *data_directory, timeline_id timeline)
{
    return (holder){.archive = a,
                    .primary = {timeline, server_place_here(data_directory)},
                    .promoted_at = promotion_time(data_directory, timeline)};
}

static err *find_live_predecessor(archive *a, timeline_id promoted, timeline_id *found)
{
    AUTO_TERM_BOOK term_book book = {0};
    AUTO_PRESENCES presences running = {0}, alive = {0};
    TRY(term_book_load(a, &book));
    TRY(presences_find_running(a, &book, 0, &running));
    TRY(question_ask(a, AWAIT_EVERY_ANSWER, &running, &alive));
    VEC_EACH (p, &alive)
        *found = p->timeline != promoted ? MAX(*found, p->timeline) : *found;
    return NULL;
}

err *watcher_note_promotion(const worker_config *config, archive *a, const char *data_directory,
                            timeline_id promoted, bool is_by_hand)
{
    holder h = holder_for(a, data_directory, promoted);
    if (is_by_hand)
        log_and_free(LOG_WARNING, err_wrap(find_live_predecessor(a, promoted, &h.beside),
                                           "ask whether the last primary is alive"));
    err *e = holder_note_term(&h, config->enabled, true);
    server_place_free(&h.primary.server);
    return e;
}

/* A copy, or a server of another cluster, must not answer as this archive's primary. */
static err *check_membership(archive *a, const char *data_directory)
{
    control cluster;
    cluster_identity owner;
    TRY(control_read(data_directory, &cluster, NULL));
    TRY(role_check_writer(a, data_directory));
    TRY(archive_owner(a, &owner));
    return archive_check_owner(a, owner, (cluster_identity){cluster.system_id, cluster.segment_size});
}

typedef struct {
    watcher *watcher;
    holder holder;
    uint32_t segment_size;
    bool was_replaced; /* by another watcher */
    bool branch_has_ended;
    bool was_killed; /* the server ended without shutting down */
} watch;

static void note_progress(watch *w)
{
    presence *primary = &w->holder.primary;
    lsn stored = watcher_lock_stored_until(&w->watcher->lock, primary->timeline, w->segment_size);
    primary->archived_until = MAX(primary->archived_until, stored);
}

static err *prepare_answer(void *argument)
{
    watch *w = argument;
    note_progress(w);
    return check_membership(w->holder.archive, w->watcher->data_directory);
}

static err *stop_if_branch_has_ended(void *argument)
{
    watch *w = argument;
    return w->branch_has_ended
               ? NULL
               : branch_end_stop_server(w->holder.archive, w->watcher->data_directory, &w->branch_has_ended);
}

/* In a container, every run has the same pid. */
static bool is_same_run(const watcher *own)
{
    postmaster now = postmaster_of(own->data_directory);
    return now.pid == own->run.pid && now.started_at == own->run.started_at;
}

/* Keeps the tablespaces' owner files (postgres/ownership.h) up to date whenever pg_tblspc changes. */
static void note_tablespaces(const watcher *own, struct timespec *noted, strings *places)
{
    AUTO_FREE char *links = path_join(own->data_directory, "pg_tblspc");
    struct stat status;
    if (stat(links, &status) != 0 || memcmp(&status.st_mtim, noted, sizeof *noted) == 0)
        return;
    *noted = status.st_mtim;
    ownership_forget_dropped(own->data_directory, places);
    ownership_note_running(own->data_directory);
}

static err *await_end(void *argument)
{
    watch *w = argument;
    watcher *own = w->watcher;
    struct timespec noted = {0};
    AUTO_STRINGS strings places = {0};
    /* A daemon in a container of its own cannot see the process, and must go by the directory. */
    pid_t pid = postmaster_pid_here(own->data_directory);
    /* A pidfd wakes us at once, before `pg_ctl stop` has noticed the end. Without one, we poll. */
    AUTO_CLOSE int exited = pid ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
    bool runs = is_same_run(own);
    while (runs && !cancel_requested() && !(w->was_replaced = !watcher_lock_keep(&own->lock))) {
        note_tablespaces(own, &noted, &places);
        runs = poll(&(struct pollfd){exited, POLLIN}, 1, TICK_MILLISECONDS) <= 0 &&
               (pid ? process_is_alive(pid) : is_same_run(own) && server_is_running(own->data_directory));
    }
    /* postmaster.pid does not tell: a removal may have taken it already. */
    control cluster = {0};
    w->was_killed = !runs && !(err_succeeded(control_read(own->data_directory, &cluster, NULL)) &&
                               cluster.state == CLUSTER_SHUT_DOWN);
    if (!w->was_replaced && !w->was_killed)
        log_and_free(LOG_DEBUG, pg_wal_wake_archiver(own->data_directory));
    return NULL;
}

/* Changes whenever a name in the data directory or in its pg_wal comes or goes. */
static label directory_times(const char *data_directory)
{
    AUTO_FREE char *wal = path_join(data_directory, "pg_wal");
    struct stat of_data = {0}, of_wal = {0};
    if (stat(data_directory, &of_data) != 0 || stat(wal, &of_wal) != 0)
        return (label){0};
    return label_of("%ld %ld", of_data.st_mtim.tv_nsec, of_wal.st_mtim.tv_nsec);
}

/*
 * Whoever kills a server does not wait for it, and may be removing its directory already. A file that
 * appeared in pg_wal just then would make that removal fail. So we first see that the directory lies still.
 */
static void wake_archiver_after_kill(const watcher *own)
{
    label before = directory_times(own->data_directory);
    err_free(cancel_sleep(SECONDS_AFTER_KILL));
    if (text_equal(before.text, directory_times(own->data_directory).text) ||
        server_is_running(own->data_directory))
        log_and_free(LOG_DEBUG, pg_wal_wake_archiver(own->data_directory));
}

static bool has_stopped(const watcher *own)
{
    return !server_is_running(own->data_directory) ||
           (!is_same_run(own) && !server_runs_as_primary(own->data_directory));
}

/* Watches one run of the server. The lock must be held. */
static err *watch_run(watcher *own, bool *was_replaced)
{
    archive_config impatient = *own->config->archive;
    impatient.store.stall_timeout = STALL_SECONDS;
    impatient.store.retry_timeout = MIN(impatient.store.retry_timeout, STALL_SECONDS);
    control cluster;
    archive *a = NULL;
    own->run = postmaster_of(own->data_directory);
    TRY(control_read(own->data_directory, &cluster, NULL));
    TRY(archive_open(&impatient, &a));
    timeline_id timeline =
        own->becoming ? own->becoming : MAX(cluster.timeline, pg_wal_newest_history(own->data_directory));
    watch w = {own, holder_for(a, own->data_directory, timeline), cluster.segment_size};
    w.holder.prove_alive = prepare_answer;
    w.holder.tend = stop_if_branch_has_ended;
    w.holder.context = &w;
    w.holder.has_term = own->becoming != 0;
    own->becoming = 0;

    err *e = holder_during(&w.holder, await_end, &w);
    *was_replaced = w.was_replaced;
    note_progress(&w);
    if (!w.was_replaced && !w.branch_has_ended && (w.holder.primary.is_running || w.holder.has_term) &&
        has_stopped(own))
        log_and_free(LOG_WARNING, err_wrap(holder_give_up(&w.holder), "give the term up"));
    if (w.was_killed)
        wake_archiver_after_kill(own);
    server_place_free(&w.holder.primary.server);
    archive_close(a);
    return e;
}

/* A restarted server's hook may have found the lock still held, so check for a new run after releasing it. */
static void watch_runs(watcher *own)
{
    for (bool holds = true; holds;) {
        bool was_replaced = false;
        err *e = watch_run(own, &was_replaced);
        watcher_lock_release(&own->lock);
        holds = false;
        if (!e && !was_replaced && !cancel_requested() && server_runs_as_primary(own->data_directory))
            e = watcher_lock_take(&own->lock, &holds);
        log_and_free(LOG_DEBUG, e);
    }
    file_close(&own->lock.fd);
}

static void become_watcher(void *own)
{
    cancel_on_signals();
    watch_runs(own);
}

err *watcher_ensure(const worker_config *config, const char *data_directory, timeline_id becoming,
                    const char *stored)
{
    if (!config->enabled ||
        !(becoming ? server_is_running(data_directory) : server_runs_as_primary(data_directory)))
        return NULL;
    watcher own = {config, data_directory, becoming};
    bool taken = false;
    err *e = watcher_lock_init(config, data_directory, &own.lock);
    /* A watcher that was started for a claim may have another timeline than the server has now chosen. */
    if (!e)
        e = watcher_lock_take_over(&own.lock, becoming != 0, &taken);
    if (!e && stored)
        e = watcher_lock_note_stored(&own.lock, stored);
    if (!e && taken)
        e = process_detach("wal-c watcher", own.lock.fd, become_watcher, &own);
    watcher_lock_free(&own.lock);
    return err_wrap(e,
                    "start the watcher, without which a restore elsewhere cannot learn that this primary is "
                    "alive");
}

void watcher_serve(const worker_config *config, const char *data_directory)
{
    watcher own = {config, data_directory};
    err *e = watcher_lock_init(config, data_directory, &own.lock);
    while (!e && !cancel_requested()) {
        bool taken = false;
        if (server_runs_as_primary(data_directory))
            e = watcher_lock_take(&own.lock, &taken);
        if (taken)
            watch_runs(&own);
        err_free(cancel_sleep(SECONDS_BETWEEN_ATTEMPTS));
    }
    log_and_free(LOG_WARNING, err_wrap(e, "watch the server in \"%s\"", data_directory));
    watcher_lock_free(&own.lock);
}
