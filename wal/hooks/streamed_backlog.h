/*
 * With archive_mode = on, a standby leaves what it streams for its primary to archive. If that primary dies
 * first, the segments exist only in the standby's pg_wal, and would be a gap below the new timeline.
 */
#pragma once

#include "archive/archive.h"

/*
 * For a server that has just been promoted to this timeline: marks its ancestors' segments that the archive
 * lacks as ready, so that the server keeps them and archives them like its own.
 */
MUST_USE err *streamed_backlog_offer(archive *a, const char *data_directory, timeline_id promoted);
