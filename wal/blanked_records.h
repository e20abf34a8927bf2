/*
 * Keeps the tablespace paths that wal/hooks/tablespace_guard.h blanks for one server out of the archive.
 *
 * A standby archives segments that it did not write: those that its dead primary left, and all of them under
 * archive_mode = always. With a blanked path, such a segment would differ from the primary's. That looks like
 * two writers, and would mislead any server that replays it without the guard. So the guard lists each record
 * before it blanks it, and a push restores the path in a private copy of the segment.
 *
 * A new timeline's first segment stays blanked, since its server streams it that way and no other version
 * exists. WAL that a receiver or a backup streams from such a standby is stored blanked too, so
 * wal/objects/compare.h counts the two forms as equal.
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
