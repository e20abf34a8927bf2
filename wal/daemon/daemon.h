/* `wal-c daemon`: the hooks' worker in the foreground, which can also serve WAL-G's daemon protocol. */
#pragma once

#include <stdatomic.h>

#include "wal/worker/config.h"

/* Of the requests on the daemon's socket. Any thread may read them at any time. */
typedef struct {
    _Atomic uint64_t pushes, fetches, failures;
} daemon_counters;

typedef struct {
    const worker_config *worker;
    const char *socket;         /* for WAL-G's protocol; may be NULL */
    const char *data_directory; /* of the server whose hooks use `socket` */
} daemon_config;

/* Serves the hooks of every server with these settings, and those on `socket`, until interrupted. */
MUST_USE err *daemon_run(const daemon_config *config, daemon_counters *counters);
