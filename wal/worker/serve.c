#include "wal/worker/serve.h"

#include <poll.h>
#include <unistd.h>

#include "base/accept.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/statsd.h"
#include "wal/worker/work_ahead.h"

#define TICK_MILLISECONDS 100
#define SECONDS_BETWEEN_LOOKS 1
/* The hook retries for the full time itself, and can say why it fails. */
#define MAX_RETRY_SECONDS 3

struct worker {
    const worker_config *config;
    uint64_t identity; /* from before the files were read */
    double next_look;
    archive_config impatient;
    archive *archive;
    task_group group;
    work_ahead *work;
    pool *hooks;
    atomic_int active;
};

typedef struct {
    worker *owner;
    int connection;
} visit;

static err *answer(const visit *v)
{
    worker_request request;
    AUTO_CLOSE int fd = -1;
    if (!worker_peer_is_same_user(v->connection))
        return err_new(ERR_DENIED, "another user connected");
    TRY(worker_receive(v->connection, &request, sizeof request, &fd));
    request.name.text[sizeof request.name.text - 1] = '\0';
    request.wal_directory[sizeof request.wal_directory - 1] = '\0';
    file_close(&fd);

    worker_job *job = work_ahead_request(v->owner->work, &request);
    worker_reply reply = {.status = WORKER_BUSY};
    err *e = NULL;
    while (!e && reply.status == WORKER_BUSY) {
        work_ahead_wait(v->owner->work, job, WORKER_HEARTBEAT_SECONDS, &reply, &fd);
        e = worker_send(v->connection, &reply, sizeof reply, fd);
    }
    work_ahead_release(v->owner->work, job);
    return e;
}

static err *serve_hook(void *task)
{
    AUTO_FREE visit *v = task;
    log_and_free(LOG_DEBUG, answer(v));
    close(v->connection);
    v->owner->active--;
    return NULL;
}

err *worker_open(const worker_config *config, worker **out)
{
    worker *w = NEW(worker);
    w->config = config;
    w->impatient = *config->archive;
    w->impatient.store.retry_timeout = MIN(w->impatient.store.retry_timeout, MAX_RETRY_SECONDS);
    err *e = worker_identity(config, &w->identity);
    if (e || (e = archive_open(&w->impatient, &w->archive))) {
        free(w);
        return e;
    }
    group_begin(&w->group);
    w->work = work_ahead_new(w->archive, config, &w->group);
    w->hooks = pool_new(WORKER_HOOKS_AT_ONCE, 0);
    *out = w;
    return NULL;
}

void worker_take(worker *w, int connection)
{
    visit *v = NEW(visit);
    *v = (visit){w, connection};
    w->active++;
    pool_submit(w->hooks, &w->group, serve_hook, v);
}

bool worker_tend(worker *w)
{
    work_ahead_expire(w->work);
    statsd_send_news();
    return w->active > 0;
}

err *worker_check_settings(const worker *w)
{
    uint64_t identity = 0;
    TRY(worker_identity(w->config, &identity));
    return identity == w->identity ? NULL
                                   : err_new(ERR_CHANGED, "a key, credential or certificate has changed");
}

bool worker_has_become_outdated(worker *w)
{
    if (clock_elapsed() < w->next_look)
        return false;
    w->next_look = clock_elapsed() + SECONDS_BETWEEN_LOOKS;
    err *e = worker_check_settings(w);
    bool changed = err_is(e, ERR_CHANGED);
    err_free(e);
    return changed;
}

void worker_close(worker *w)
{
    err_free(group_end(&w->group, err_new(ERR_CANCELLED, "leaving")));
    pool_free(w->hooks);
    work_ahead_free(w->work);
    archive_close(w->archive);
    free(w);
}

err *worker_serve(const worker_config *config, worker_listener *listener, pid_t postmaster_pid)
{
    worker *w = NULL;
    TRY(worker_open(config, &w));
    cancel_on_signals();
    double last_active = clock_elapsed();
    while (!cancel_requested() && (postmaster_pid == 0 || process_is_alive(postmaster_pid))) {
        poll(&(struct pollfd){.fd = listener->fd, .events = POLLIN}, 1, TICK_MILLISECONDS);
        int connection = accept_connection(listener->fd);
        if (connection >= 0)
            worker_take(w, connection);
        if (worker_tend(w) || connection >= 0)
            last_active = clock_elapsed();
        else if (!worker_is_reachable(listener) || worker_has_become_outdated(w) ||
                 (config->idle_timeout > 0 && clock_elapsed() - last_active > config->idle_timeout))
            break;
    }
    worker_listener_remove(listener);
    worker_close(w);
    return NULL;
}
