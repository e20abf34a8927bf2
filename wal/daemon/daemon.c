#include "wal/daemon/daemon.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/service.h"
#include "wal/daemon/visit.h"
#include "wal/worker/serve.h"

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
} daemon_state;

typedef struct {
    daemon_host *host;
    int connection;
} visitor;

static err *visit(void *task)
{
    AUTO_FREE visitor *v = task;
    daemon_visit(v->host, v->connection);
    close(v->connection);
    return NULL;
}

static void accept_clients(daemon_state *d)
{
    struct pollfd ready[] = {{d->private.fd, POLLIN}, {d->public.fd, POLLIN}};
    poll(ready, 2, TICK_MILLISECONDS);
    int hook = ready[0].revents ? worker_accept(&d->private) : -1;
    int client = ready[1].revents ? worker_accept(&d->public) : -1;
    if (hook >= 0)
        worker_take(d->worker, hook);
    if (client >= 0) {
        visitor *v = NEW(visitor);
        *v = (visitor){&d->host, client};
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

/* The private socket comes second once there is another: a daemon with equal settings may have taken it. */
static err *stay_reachable(daemon_state *d)
{
    const worker_listener *needed = d->config->socket ? &d->public : &d->private;
    if (!worker_is_reachable(needed))
        return err_new(ERR_CONFLICT, "the socket \"%s\" was removed or replaced", needed->path);
    return file_exists(d->private_path) ? NULL : listen_privately(d);
}

static err *keep_serving(daemon_state *d)
{
    log_info("serving the hooks of %s on %s", d->config->worker->archive->store.location,
             d->config->socket ? d->config->socket : d->private_path);
    service_ready();
    while (!cancel_requested()) {
        accept_clients(d);
        if (!worker_tend(d->worker))
            TRY(stay_reachable(d));
        service_alive();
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
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) != 0)
        return err_errno("create a socket");
    worker_take(own, pair[0]);
    *connection = pair[1];
    return NULL;
}

static err *serve(daemon_state *d, daemon_counters *counters)
{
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
    worker_listener_remove(&d->public);
    worker_listener_remove(&d->private);
    err_free(group_end(&d->group, err_new(ERR_CANCELLED, "leaving")));
    pool_free(d->visits);
    pool_free(d->host.watchers);
    worker_close(d->worker);
    return e;
}

err *daemon_run(const daemon_config *config, daemon_counters *counters)
{
    daemon_state d = {.config = config, .private.fd = -1, .public.fd = -1};
    /* It makes WAL-G reopen its log, so logrotate may still send it. */
    signal(SIGUSR1, SIG_IGN);
    cancel_on_signals();
    err *e = config->socket ? listen_publicly(&d) : NULL;
    if (!e)
        e = listen_privately(&d);
    if (!e)
        e = serve(&d, counters);
    worker_listener_remove(&d.public);
    worker_listener_remove(&d.private);
    free(d.private_path);
    return e;
}
