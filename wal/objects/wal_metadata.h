/*
 * WAL-G's optional notes of when each WAL file was written, which other tools read to match a time with a
 * segment. wal-c itself never reads them.
 *
 * The setting is "individual" for a NAME.json beside each file, or "bulk" for one object for every 16
 * segments, which is written with the last of them and named by the 23 digits that they share.
 */
#pragma once

#include "archive/archive.h"

/*
 * Call it once the file is stored. It does nothing unless the archive's settings ask for notes. `path` is the
 * file in pg_wal, or only its name if it was streamed.
 */
MUST_USE err *wal_metadata_store(archive *a, const char *path);
