#include "wal/worker/serve.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "wal/worker/ahead.h"

#define TICK_MILLISECONDS 100
/* The hook retries for the full time itself, and can say why it fails. */
#define MAX_RETRY_SECONDS 3

typedef struct {
    ahead *work;
    int connection;
    atomic_int *active;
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

    ahead_job *job = ahead_request(v->work, &request);
    worker_reply reply = {.status = WORKER_BUSY};
    err *e = NULL;
    while (!e && reply.status == WORKER_BUSY) {
        ahead_wait(v->work, job, WORKER_HEARTBEAT_SECONDS, &reply, &fd);
        e = worker_send(v->connection, &reply, sizeof reply, fd);
    }
    ahead_release(v->work, job);
    return e;
}

static err *serve_hook(void *task)
{
    AUTO_FREE visit *v = task;
    log_and_free(LOG_DEBUG, answer(v));
    close(v->connection);
    --*v->active;
    return NULL;
}

static err *accept_hooks(const worker_config *config, const worker_listener *listener, pid_t postmaster_pid,
                         visit pattern, pool *hooks, task_group *group)
{
    double last_active = clock_elapsed();
    while (!cancel_requested() && (postmaster_pid == 0 || process_is_alive(postmaster_pid))) {
        poll(&(struct pollfd){.fd = listener->fd, .events = POLLIN}, 1, TICK_MILLISECONDS);
        pattern.connection = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (pattern.connection >= 0) {
            visit *v = NEW(visit);
            *v = pattern;
            ++*v->active;
            pool_submit(hooks, group, serve_hook, v);
        }
        if (pattern.connection >= 0 || *pattern.active > 0)
            last_active = clock_elapsed();
        else if (!worker_is_reachable(listener))
            return err_new(ERR_CONFLICT, "the socket \"%s\" was removed or replaced", listener->path);
        else if (config->idle_timeout > 0 && clock_elapsed() - last_active > config->idle_timeout)
            break;
        ahead_expire(pattern.work);
    }
    return NULL;
}

err *worker_serve(const worker_config *config, const worker_listener *listener, pid_t postmaster_pid)
{
    archive_config impatient = *config->archive;
    impatient.store.retry_timeout = MIN(impatient.store.retry_timeout, MAX_RETRY_SECONDS);
    archive *a = NULL;
    TRY(archive_open(&impatient, &a));
    cancel_on_signals();

    task_group group;
    atomic_int active = 0;
    group_begin(&group);
    ahead *work = ahead_new(a, config, &group);
    pool *hooks = pool_new(WORKER_HOOKS_AT_ONCE, 0);
    err *e = accept_hooks(config, listener, postmaster_pid, (visit){work, -1, &active}, hooks, &group);
    if (worker_is_reachable(listener))
        unlink(listener->path);
    err_free(group_end(&group, err_new(ERR_CANCELLED, "leaving")));
    pool_free(hooks);
    ahead_free(work);
    archive_close(a);
    return e;
}

err *worker_run_daemon(const worker_config *config)
{
    AUTO_FREE char *path = NULL;
    worker_listener listener;
    worker_config staying = *config;
    staying.idle_timeout = 0;
    TRY(worker_socket_path(config, NULL, &path));
    TRY(worker_listen(path, &listener));
    log_info("serving the hooks of %s on %s", config->archive->store.location, path);
    err *e = worker_serve(&staying, &listener, 0);
    worker_listener_close(&listener);
    return e;
}
