/*
 * A standby cannot tell a failed fetch from an absent file. It asks for the same segment of the parent
 * timeline next, and would replay that past the fork. So a failure is remembered until the next request.
 */
#pragma once

#include "wal/fetch.h"
#include "wal/worker/config.h"

/* Fails if the standby asks for this segment only because the fetch of a descendant's has just failed. */
MUST_USE err *standby_refuse_fallback(const worker_config *config, const fetch_request *request);
void standby_note_outcome(const worker_config *config, const fetch_request *request, bool failed);
