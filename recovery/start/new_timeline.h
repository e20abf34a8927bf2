/* What a server in recovery leaves in pg_wal, and securing the timeline that its promotion starts. */
#pragma once

#include "archive/archive.h"
#include "postgres/history.h"
#include "postgres/session.h"

/* The newest segment that the server has fetched or streamed to its end; all zeros if none. */
wal_name newest_replayed_segment(const char *data_directory);
/* Reads the history of the timeline that a promotion has just begun. */
MUST_USE err *new_timeline_history(const char *data_directory, history *out);

/*
 * Returns once the history and the first segment are archived; until then, losing this node too would lose
 * the timeline. The segment must have been finished. `server` may be NULL.
 */
MUST_USE err *new_timeline_secure(archive *a, session *server, const char *data_directory,
                                  const history *promoted, double timeout);
