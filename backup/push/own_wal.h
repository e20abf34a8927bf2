/* Streams the WAL that a backup needs into the archive, so that it does not depend on the archiver. */
#pragma once

#include "archive/archive.h"
#include "base/task.h"
#include "postgres/session.h"

typedef struct own_wal own_wal;

/*
 * Makes the server hold its WAL, so call it before the backup starts. `sql` is a session that takes queries,
 * or NULL. `archives` says whether the server archives its WAL.
 */
MUST_USE err *own_wal_open(archive *a, const session *server, session *sql, bool archives, own_wal **out);
/* A failure fails `group`. */
void own_wal_start(own_wal *w, timeline_id timeline, lsn from, task_group *group);
/* Returns once the archive has all WAL before `end`. A standby's unfinished segment is stored as tails. */
MUST_USE err *own_wal_finish(own_wal *w, timeline_id timeline, lsn end, bool from_standby);
/* Call it before the group ends. Accepts NULL. */
void own_wal_close(own_wal *w);

/*
 * These two store, as tails, all that a standby has of the segment that begins at `start`. They leave
 * `*is_stored` false if the segment is finished, since the archiver then brings it. The first reads pg_wal,
 * which must reach `needed`, and the second streams from beside `server`, which may be NULL.
 */
MUST_USE err *own_wal_copy_open_segment(archive *a, const char *data_directory, timeline_id timeline,
                                        lsn start, uint32_t segment_size, lsn needed, bool *is_stored);
MUST_USE err *own_wal_stream_open_segment(archive *a, const session *server, timeline_id timeline, lsn start,
                                          bool *is_stored);
