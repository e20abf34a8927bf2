/* What pg_wal, and the path of a file in it, say about their server. */
#pragma once

#include "base/err.h"
#include "postgres/lsn.h"

/* The caller frees it. By text alone, since pg_wal is often a link. */
char *wal_file_data_directory(const char *path);
/*
 * The same for the destination of a fetch. A wrapper may name one elsewhere and move the file itself; the
 * server is then the one in the working directory, where restore_command runs.
 */
char *wal_destination_data_directory(const char *destination);
/* Whether the server has marked the file as ready for archiving. */
bool wal_file_is_ready(const char *path);
/* Whether the file's server is a standby. */
bool wal_file_is_of_standby(const char *path);
/* Whether recovery will replay a segment that restore_command puts there. pg_rewind uses other names. */
bool wal_file_is_for_replay(const char *destination);
/*
 * Whether we know the version of a segment that opens with `magic`, and of the pg_control around it, if there
 * is one. Archiving a history file needs that pg_control, so its format must not come as a surprise later.
 */
MUST_USE err *wal_file_check_version(const char *path, uint16_t magic);
/* The path of `name` in the same directory. The caller frees it. */
char *wal_file_beside(const char *path, const char *name);

/* The timeline of the last history file, which is a primary's own; 0 if there is none. */
timeline_id pg_wal_newest_history(const char *data_directory);
/*
 * Makes the server run archive_command when it next can, on a small backup history file. Its name has the
 * offset 0, at which no backup can start.
 */
MUST_USE err *pg_wal_wake_archiver(const char *data_directory);
