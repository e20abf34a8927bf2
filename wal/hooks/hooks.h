/* archive_command and restore_command: through the resident worker if it helps, otherwise directly. */
#pragma once

#include "wal/hooks/fetch.h"
#include "wal/worker/config.h"

/* Without `config->reach` both may fork a worker, so the process must have no other thread yet. */
MUST_USE err *hook_push(const worker_config *config, const char *path);
MUST_USE err *hook_fetch(const worker_config *config, const fetch_request *request, bool *found);
