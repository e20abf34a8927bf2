/* A hook's side of the worker. */
#pragma once

#include "wal/worker/protocol.h"

/* Sends a request about segment `name`, starting a worker if none listens. `path` is a file in pg_wal. */
MUST_USE err *worker_ask(const worker_config *config, worker_task task, const char *name, const char *path,
                         int *connection);
/* Waits as long as the worker shows signs of life. A push gives `content`, a fetch `segment_fd`. */
MUST_USE err *worker_await(int connection, digest *content, int *segment_fd);
