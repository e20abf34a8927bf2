/*
 * Keeps a standby from replaying the wrong timeline after a fetch that did not deliver.
 *
 * A standby cannot tell a failed fetch from an absent file. Either way it asks next for the same segment of
 * the parent timeline, and would replay that past the fork. So the outcome is kept in a file until the next
 * request. An absence is kept too, since the parent's segment may arrive between the two requests.
 */
#pragma once

#include "wal/hooks/fetch.h"
#include "wal/worker/config.h"

/*
 * Fails if the standby asks for this segment only because the fetch of a descendant's has just failed. If
 * that was absent, `*is_absent` says that this one must be too.
 */
MUST_USE err *standby_refuse_fallback(const worker_config *config, const fetch_request *request,
                                      bool *is_absent);
void standby_note_outcome(const worker_config *config, const fetch_request *request, bool failed, bool found);

/* Whether the file goes into pg_wal under its own name, as for pg_rewind, so that no server waits for it. */
bool fetch_is_for_rewind(const char *destination);
