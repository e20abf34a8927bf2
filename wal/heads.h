/*
 * Noticing that some server still writes to the archive. The heads are the names of the newest files on
 * the timelines that matter, ascending and joined by commas, so that they can stand in restore_command.
 * Where tails go further than the file, "@" and the LSN at which they end follow its name.
 */
#pragma once

#include "wal/timelines.h"

/* The heads of the timeline being followed and of the newest one. The caller frees them. */
char *heads_describe(const timeline_tree *tree, timeline_id followed);
/* ERR_CONFLICT if the archive has WAL beyond one of them, or a newer timeline. */
MUST_USE err *heads_check(archive *a, const char *heads);
