/*
 * Makes a restored server take its term (wal/writer/claim.h) before it promotes. PostgreSQL runs no hook
 * between the end of recovery and the promotion, so restore_command does it, going by what the server asks
 * for.
 */
#pragma once

#include "wal/hooks/fetch.h"
#include "wal/worker/config.h"

/* Both may start the watcher, so the process must have no other thread. An error must stop the recovery. */

/* Takes the term if the server asks for the last segment that `restore` planned to replay, or a later one. */
MUST_USE err *promotion_gate_before_fetch(const worker_config *config, const fetch_request *request);
/*
 * Call it before answering "absent". The first absent history file above the followed timeline gives the
 * server its new number, and is the last chance to stop the promotion.
 */
MUST_USE err *promotion_gate_after_absent(const worker_config *config, const fetch_request *request);

/*
 * Whether the server reached this timeline by a recovery that was set up by hand. The call removes the note.
 */
bool promotion_gate_was_unclaimed(const char *data_directory, timeline_id promoted);
