/* The worker's life: accepting hooks until it is no longer needed. */
#pragma once

#include "wal/worker/protocol.h"

/*
 * Serves until interrupted, replaced, idle for `config->idle_timeout` (unless that is 0), or until
 * `postmaster_pid` (unless that is 0) has ended.
 */
MUST_USE err *worker_serve(const worker_config *config, const worker_listener *listener,
                           pid_t postmaster_pid);

/* `wal-c daemon`: serves in the foreground, for every server with these settings, until interrupted. */
MUST_USE err *worker_run_daemon(const worker_config *config);
