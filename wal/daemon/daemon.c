#include "wal/daemon/daemon.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/accept.h"
#include "base/file.h"
#include "base/log.h"
#include "base/service.h"
#include "wal/daemon/visit.h"
#include "wal/worker/serve.h"
#include "wal/writer/watcher.h"

#define TICK_MILLISECONDS 100
#define VISITS_AT_ONCE 128

typedef struct {
    const daemon_config *config;
    worker *worker;
    char *private_path;
    worker_listener private, public;
    daemon_host host;
    task_group group;
    pool *visits;
    atomic_int visitors;
} daemon_state;

typedef struct {
    daemon_state *daemon;
    int connection;
} visitor;

static err *visit(void *task)
{
    AUTO_FREE visitor *v = task;
    daemon_visit(&v->daemon->host, v->connection);
    close(v->connection);
    v->daemon->visitors--;
    return NULL;
}

static void accept_clients(daemon_state *d)
{
    struct pollfd ready[] = {{d->private.fd, POLLIN}, {d->public.fd, POLLIN}};
    poll(ready, 2, TICK_MILLISECONDS);
    int hook = ready[0].revents ? accept_connection(d->private.fd) : -1;
    int client = ready[1].revents ? accept_connection(d->public.fd) : -1;
    if (hook >= 0)
        worker_take(d->worker, hook);
    if (client >= 0) {
        visitor *v = NEW(visitor);
        *v = (visitor){d, client};
        d->visitors++;
        pool_submit(d->visits, &d->group, visit, v);
    }
}

static err *listen_privately(daemon_state *d)
{
    worker_listener_close(&d->private);
    str_replace(&d->private_path, NULL);
    TRY(worker_socket_path(d->config->worker, NULL, &d->private_path));
    return worker_listen(d->private_path, SOCK_SEQPACKET, &d->private);
}

/*
 * Fails once the socket that matters is no longer ours. With a public socket, the private one is optional:
 * another daemon with the same settings may have taken it over.
 */
static err *stay_reachable(daemon_state *d)
{
    const worker_listener *needed = d->config->socket ? &d->public : &d->private;
    if (!worker_is_reachable(needed))
        return err_new(ERR_CONFLICT, "the socket \"%s\" was removed or replaced", needed->path);
    return file_exists(d->private_path) ? NULL : listen_privately(d);
}

/*
 * Whether the changed files can be used. A half-written one must not end the daemon; requests fail meanwhile.
 */
static bool can_renew(const daemon_state *d)
{
    archive *a = NULL;
    err *e = archive_open(d->config->worker->archive, &a);
    bool opens = !e;
    log_and_free(LOG_DEBUG, e);
    archive_close(a);
    return opens;
}

/* Returns when it is interrupted, or when the worker is outdated and can be replaced unnoticed. */
static err *keep_serving(daemon_state *d)
{
    log_info("serving the hooks of %s on %s", d->config->worker->archive->store.location,
             d->config->socket ? d->config->socket : d->private_path);
    service_ready();
    while (!cancel_requested()) {
        accept_clients(d);
        service_alive();
        if (worker_tend(d->worker))
            continue;
        TRY(stay_reachable(d));
        if (d->visitors == 0 && worker_has_become_outdated(d->worker) && can_renew(d)) {
            log_info("a key, credential or certificate has changed; starting a new worker");
            return NULL;
        }
    }
    service_stopping();
    return NULL;
}

static err *listen_publicly(daemon_state *d)
{
    const daemon_config *config = d->config;
    struct stat status;
    if (!config->data_directory)
        return err_hint(
            err_new(ERR_INVALID, "requests on a socket name files of a data directory, and none is set"),
            "give --pgdata DIR, or set PGDATA");
    if (lstat(config->socket, &status) == 0 && !S_ISSOCK(status.st_mode))
        return err_new(ERR_INVALID, "\"%s\" exists and is not a socket", config->socket);
    return worker_listen(config->socket, SOCK_STREAM, &d->public);
}

static err *reach_own_worker(void *own, int *connection)
{
    int pair[2];
    TRY(worker_check_settings(own));
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) != 0)
        return err_errno("create a socket");
    worker_take(own, pair[0]);
    *connection = pair[1];
    return NULL;
}

static err *serve(daemon_state *d, daemon_counters *counters)
{
    TRY(listen_privately(d));
    TRY(worker_open(d->config->worker, &d->worker));
    d->host = (daemon_host){.hooks = *d->config->worker,
                            .data_directory = d->config->data_directory,
                            .counters = counters,
                            .watchers = pool_new(VISITS_AT_ONCE, 0),
                            .fetching = PTHREAD_MUTEX_INITIALIZER};
    d->host.hooks.reach = reach_own_worker;
    d->host.hooks.reach_context = d->worker;
    d->visits = pool_new(VISITS_AT_ONCE, 0);
    group_begin(&d->group);
    err *e = keep_serving(d);
    if (e || cancel_requested())
        worker_listener_remove(&d->public);
    worker_listener_remove(&d->private);
    err_free(group_end(&d->group, err_new(ERR_CANCELLED, "leaving")));
    pool_free(d->visits);
    pool_free(d->host.watchers);
    worker_close(d->worker);
    return e;
}

static err *watch_server(void *argument)
{
    const daemon_config *config = argument;
    watcher_serve(config->worker, config->data_directory);
    return NULL;
}

err *daemon_run(const daemon_config *config, daemon_counters *counters)
{
    daemon_state d = {.config = config, .private.fd = -1, .public.fd = -1};
    /* It makes WAL-G reopen its log, so logrotate may still send it. */
    signal(SIGUSR1, SIG_IGN);
    cancel_on_signals();
    err *e = config->socket ? listen_publicly(&d) : NULL;
    task_group watching;
    pool *thread = pool_new(1, 0);
    group_begin(&watching);
    if (!e && config->data_directory)
        pool_submit(thread, &watching, watch_server, (void *)config);
    while (!e && !cancel_requested())
        e = serve(&d, counters);
    err_free(group_end(&watching, err_new(ERR_CANCELLED, "leaving")));
    pool_free(thread);
    worker_listener_remove(&d.public);
    worker_listener_remove(&d.private);
    free(d.private_path);
    return e;
}
