/* Pressing a restored server's claim (wal/writer/claim.h) from inside restore_command, as its recovery ends.
 */
#pragma once

#include "wal/hooks/fetch.h"
#include "wal/worker/config.h"

/* Both may start the watcher, so the process must have no other thread. An error must stop the recovery. */

/* Takes the term if the server asks for the last of the planned WAL. */
MUST_USE err *promotion_gate_before_fetch(const worker_config *config, const fetch_request *request);
/* An absent history file gives the server its new timeline, and is the last that it asks before it promotes.
 */
MUST_USE err *promotion_gate_after_absent(const worker_config *config, const fetch_request *request);

/* Whether the server came to this timeline by a recovery that somebody set up by hand. It answers only once.
 */
bool promotion_gate_was_unclaimed(const char *data_directory, timeline_id promoted);
