/* Reading one request of WAL-G's daemon protocol, and replying to it. */
#pragma once

#include "base/err.h"
#include "wal/daemon/wire.h"

typedef struct {
    char type; /* 0 if the client has left */
    char *name;
    char *destination; /* of a fetch */
} daemon_request;

/* Waits until it is whole, or the thread is cancelled. Free `out` after a failure too. */
MUST_USE err *daemon_request_read(int connection, daemon_request *out);
void daemon_request_free(daemon_request *request);

/* `failure` goes with DAEMON_FAILED, and is otherwise NULL. */
void daemon_reply(int connection, char answer, const err *failure);
