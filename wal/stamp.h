/*
 * When a primary finished a segment, stored after its content as a zstd frame that decoders skip. An idle
 * server writes no record with a time, so only this proves that no commit is missing up to that moment.
 */
#pragma once

#include "wal/archive.h"

/* Appends a stamp, unless `finished` is 0. */
MUST_USE err *stamp_append(instant finished, sink out);
/* Appends the stamp for the segment at `path`, unless its time cannot be trusted. */
MUST_USE err *stamp_write(const char *path, sink out);
/* `*finished` is 0 if the segment has no stamp. */
MUST_USE err *stamp_read(archive *a, const char *name, instant *finished);
