#include "wal/worker/client.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"
#include "postgres/postmaster.h"
#include "wal/worker/serve.h"

typedef struct {
    const worker_config *config;
    worker_listener listener;
    pid_t postmaster_pid;
} worker_start;

static void become_worker(void *argument)
{
    worker_start *start = argument;
    err_free(worker_serve(start->config, &start->listener, start->postmaster_pid));
}

/* The worker is a fork rather than a new program, so it has exactly the hook's settings. */
static err *start_worker(const worker_config *config, const char *socket_path, const char *wal_directory)
{
    AUTO_FREE char *data_directory = path_parent(wal_directory);
    pid_t postmaster_pid = postmaster_of(data_directory).pid;
    if (postmaster_pid == 1)
        return err_new(ERR_INVALID,
                       "a postmaster that is PID 1 would adopt it, and take its exit for a crash");
    if (!process_is_alive(postmaster_pid))
        postmaster_pid = 0;

    worker_start start = {config, .postmaster_pid = postmaster_pid};
    TRY(worker_listen(socket_path, SOCK_SEQPACKET, &start.listener));
    err *e = process_detach("wal-c worker", start.listener.fd, become_worker, &start);
    worker_listener_close(&start.listener);
    return e;
}

static err *reach_worker(const worker_config *config, const char *wal_directory, int *connection)
{
    AUTO_FREE char *daemon_path = NULL;
    AUTO_FREE char *own_path = NULL;
    if (config->reach)
        return config->reach(config->reach_context, connection);
    TRY(worker_socket_path(config, NULL, &daemon_path));
    TRY(worker_socket_path(config, wal_directory, &own_path));
    err_free(worker_connect(daemon_path, connection));
    if (*connection < 0)
        err_free(worker_connect(own_path, connection));
    if (*connection >= 0)
        return NULL;
    TRY(start_worker(config, own_path, wal_directory));
    return worker_connect(own_path, connection);
}

err *worker_ask(const worker_config *config, worker_task task, const char *name, const char *path,
                int *connection)
{
    AUTO_FREE char *absolute = path_absolute(path);
    AUTO_FREE char *wal_directory = path_parent(absolute);
    worker_request request = {.task = task};
    if (strlen(wal_directory) >= sizeof request.wal_directory)
        return err_new(ERR_INVALID, "the path is too long");
    snprintf(request.name.text, sizeof request.name.text, "%s", name);
    snprintf(request.wal_directory, sizeof request.wal_directory, "%s", wal_directory);
    TRY(reach_worker(config, wal_directory, connection));
    return worker_send(*connection, &request, sizeof request, -1);
}

/*
 * Removes the socket of a worker that hangs. Later hooks then start a new one, and the old one exits if it
 * wakes.
 */
static void retire_worker(int connection)
{
    struct sockaddr_un address = {0};
    socklen_t size = sizeof address - 1;
    if (getpeername(connection, (struct sockaddr *)&address, &size) != 0)
        return;
    /* It was bound under its final path plus ".PID". */
    char *suffix = strrchr(address.sun_path, '.');
    if (suffix) {
        *suffix = '\0';
        unlink(address.sun_path);
    }
}

err *worker_await(int connection, digest *content, int *segment_fd)
{
    worker_reply reply = {.status = WORKER_BUSY};
    AUTO_CLOSE int fd = -1;
    while (reply.status == WORKER_BUSY) {
        TRY(cancel_check());
        err *e = worker_receive(connection, &reply, sizeof reply, &fd);
        if (err_is(e, ERR_TRANSIENT))
            retire_worker(connection);
        TRY(e);
    }
    if (reply.status != WORKER_DONE)
        return err_new(ERR_SYSTEM, "it did not succeed");
    if (content)
        *content = reply.content;
    if (segment_fd) {
        *segment_fd = fd;
        fd = -1;
    }
    return NULL;
}
