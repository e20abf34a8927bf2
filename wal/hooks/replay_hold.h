/*
 * Keeps expiry from removing the WAL that a server has yet to fetch.
 *
 * The hold names the segment that the server fetched last, and runs out unless it is written again. That
 * happens only when the server has moved on, and at most every few minutes, so an idle replica writes
 * nothing. A note in the runtime directory spares all other fetches any request.
 */
#pragma once

#include "wal/hooks/fetch.h"
#include "wal/worker/config.h"

/* After a fetch that has delivered. Without `config->reach` it may fork, so no other thread may run. */
void replay_hold_advance(const worker_config *config, const fetch_request *request);
/* After a push of `path`. A server that archives a history file has been promoted, and needs no hold. */
void replay_hold_drop(const worker_config *config, const char *path);
