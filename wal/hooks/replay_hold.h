/*
 * Keeps expiry from removing the WAL that a server has yet to fetch.
 *
 * The hold is an object that names the segment which the server fetched last, and it lapses unless it is
 * written again. It is rewritten only when the server has moved on, and at most every few minutes, so an idle
 * replica writes nothing. A local note remembers the last write, so most fetches make no request for the
 * hold.
 */
#pragma once

#include "wal/hooks/fetch.h"
#include "wal/worker/config.h"

/* After a fetch that has delivered. Without `config->reach` it may fork, so no other thread may run. */
void replay_hold_advance(const worker_config *config, const fetch_request *request);
/* After a push of `path`. A server that archives a history file has been promoted, and needs no hold. */
void replay_hold_drop(const worker_config *config, const char *path);
