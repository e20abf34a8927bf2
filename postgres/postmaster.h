/* Whether a server uses a data directory, and where it listens. */
#pragma once

#include <sys/types.h>

#include "base/units.h"

/* What postmaster.pid says. */
typedef struct {
    pid_t pid;          /* 0 if there is no such file; it may be stale, or of another container or host */
    int64_t started_at; /* seconds since 1970 */
    label port;
    char host[256];             /* its first socket directory, or else its first address */
    bool ready;                 /* it accepts connections */
    long memory_key, memory_id; /* of its System V segment; the key is 0 until it has one */
} postmaster;

postmaster postmaster_of(const char *data_directory);
/* The postmaster's pid, if it is proved to be that in our namespace, and else 0. Signal no other number. */
pid_t postmaster_pid_here(const char *data_directory);

typedef enum { USE_STOPPED, USE_RUNNING, USE_UNKNOWN } directory_use;

/* Backends that have outlived their postmaster count as running. An absent directory is stopped. */
directory_use server_use_of(const char *data_directory);
/*
 * For all that writes or deletes in a data directory: ERR_CONFLICT, with advice, unless it is proved stopped.
 * Waits a moment for processes that are on their way out.
 */
MUST_USE err *server_require_stopped(const char *data_directory);

/* For those that serve or await a server, and cheap. True unless its postmaster is known to be gone. */
bool server_is_running(const char *data_directory);
/* It is running, and is neither a standby nor recovering from an archive. */
bool server_runs_as_primary(const char *data_directory);
