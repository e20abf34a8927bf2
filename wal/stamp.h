/*
 * When a primary finished a segment, stored after its content as a frame that zstd and lz4 skip. An idle
 * server writes no record with a time, so only this proves that no commit is missing up to that moment.
 */
#pragma once

#include "wal/archive.h"

/* When the segment at `path` was finished; 0 if its time cannot be trusted. */
instant stamp_of_file(const char *path);
/* Appends a stamp, unless `finished` is 0 or the codec has no room for one. */
void stamp_append(instant finished, codec c, buf *out);
/* `*finished` is 0 if the segment has no stamp. */
MUST_USE err *stamp_read(archive *a, const char *name, instant *finished);
