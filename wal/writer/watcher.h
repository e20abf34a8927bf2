/*
 * The watcher is a small process that lives as long as a primary runs, however idle, and answers when another
 * host asks whether that primary is alive (archive/presence.h). When the primary stops, the watcher records
 * that.
 *
 * PostgreSQL runs no command of ours when it starts. So a watcher that exits marks a small file as ready for
 * archiving. At its next start the server runs `wal-push` on that file, which starts the next watcher.
 */
#pragma once

#include "wal/worker/config.h"

/*
 * Starts the watcher of the server in this directory, unless it has one or is no running primary. `becoming`
 * is the timeline that a server in recovery has claimed, or 0. `stored` names a segment that has just been
 * archived, or is NULL; the watcher passes it on, so that the loss of the archive's very last segment can be
 * seen. It forks, so the process must have no other thread.
 */
MUST_USE err *watcher_ensure(const worker_config *config, const char *data_directory, timeline_id becoming,
                             const char *stored);
/* Does a watcher's job on this thread whenever the directory's server needs one, until it is cancelled. */
void watcher_serve(const worker_config *config, const char *data_directory);

/*
 * Gives a term to a timeline whose history file this primary has just stored. After a recovery that was set
 * up by hand it asks first whether another primary is alive, which can take a few seconds.
 */
MUST_USE err *watcher_note_promotion(const worker_config *config, archive *a, const char *data_directory,
                                     timeline_id promoted, bool is_by_hand);
