/* The worker's life: answering hooks until it is no longer needed. */
#pragma once

#include "wal/worker/protocol.h"

/*
 * Serves until interrupted, replaced, outdated, idle for `config->idle_timeout` (unless that is 0), or until
 * `postmaster_pid` (unless that is 0) has ended.
 */
MUST_USE err *worker_serve(const worker_config *config, worker_listener *listener, pid_t postmaster_pid);

/* The steps of `worker_serve`, for a caller with a loop of its own. */
typedef struct worker worker;

/* Opens a task group on this thread, which `worker_close` ends. */
MUST_USE err *worker_open(const worker_config *config, worker **out);
/* Answers the hook at the other end in the background, and closes the connection. Thread-safe. */
void worker_take(worker *w, int connection);
/* Call it a few times a second. Returns whether a hook is being answered. */
bool worker_tend(worker *w);
/*
 * ERR_CHANGED if a key, credential or certificate has changed in its file since `worker_open`. Thread-safe.
 */
MUST_USE err *worker_check_settings(const worker *w);
/* The same for the loop that tends it, but it reads the files only once a second. */
bool worker_has_become_outdated(worker *w);
void worker_close(worker *w);
