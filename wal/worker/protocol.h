/* The worker's socket and messages. Both ends are the same program file, so structs travel as they are. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "base/hash.h"
#include "wal/worker/config.h"

typedef enum { WORKER_PUSH, WORKER_FETCH } worker_task;

typedef struct {
    worker_task task;
    label name;
    char wal_directory[PATH_MAX]; /* absolute */
} worker_request;

typedef enum { WORKER_BUSY, WORKER_DONE, WORKER_FAILED } worker_status;

/* BUSY repeats until the outcome is known. A fetch that is DONE comes with an open, nameless file. */
typedef struct {
    worker_status status;
    digest content; /* of a push */
} worker_reply;

#define WORKER_HEARTBEAT_SECONDS 0.5
#define WORKER_SILENCE_SECONDS 3

/* A directory that only this user can enter, created if need be. The caller frees it. */
MUST_USE err *worker_private_directory(const worker_config *config, char **path);
/* The socket of the worker for one pg_wal, or with NULL that of `wal-c daemon`, which serves any. */
MUST_USE err *worker_socket_path(const worker_config *config, const char *wal_directory, char **path);

typedef struct {
    int fd;
    char *path;
    ino_t inode; /* once `path` is another file or none, no hook can reach this listener */
} worker_listener;

/* Takes the path over from any earlier worker. `type` is SOCK_SEQPACKET for these messages. */
MUST_USE err *worker_listen(const char *path, int type, worker_listener *out);
/* Whether its path still leads to it. */
bool worker_is_reachable(const worker_listener *listener);
void worker_listener_close(worker_listener *listener);
/* Closes it, and removes its path unless another has taken that over. It may be closed already. */
void worker_listener_remove(worker_listener *listener);
MUST_USE err *worker_connect(const char *path, int *connection);
bool worker_peer_is_same_user(int connection);

/* `fd` is sent along unless negative. */
MUST_USE err *worker_send(int connection, const void *message, size_t size, int fd);
/* ERR_TRANSIENT after WORKER_SILENCE_SECONDS. `*fd` is -1 if none came. */
MUST_USE err *worker_receive(int connection, void *message, size_t size, int *fd);
