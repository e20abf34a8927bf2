/*
 * Keeps what wal/hooks/tablespace_guard.h alters for one server out of the archive.
 *
 * A standby archives segments that it did not write: those that its dead primary left, and all of them under
 * archive_mode = always. Stored with a blanked path, such a segment would differ from the primary's, which
 * looks like two writers, and would mislead every server that replays it without the guard. So the guard
 * lists each record before it blanks it, and a push puts the path back in a copy of its own.
 *
 * A new timeline's first segment stays as it is. Its server streams it so, and nobody has another version.
 * What a receiver or a backup streams from such a standby is stored blanked too, so wal/objects/compare.h
 * takes the two forms for equal.
 */
#pragma once

#include "postgres/segment.h"

/* More than a record that has the longest path that the server takes. */
#define TABLESPACE_RECORD_LIMIT (2 * KIB)

MUST_USE err *blanked_records_add(const char *data_directory, const char *segment, lsn record);
/*
 * `*fd` is the whole or partial segment at `path`. If some of its records are listed, it is closed and
 * replaced by a nameless file with the bytes that the primary wrote.
 */
MUST_USE err *blanked_records_undo_own(const char *path, int *fd);

/* A nameless file for a segment, which `blanked_records_undo_all` may change. */
MUST_USE err *segment_scratch_open(int *fd);
/* Puts every path back, whoever blanked it. */
MUST_USE err *blanked_records_undo_all(const char *name, int fd);
