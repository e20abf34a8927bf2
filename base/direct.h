/*
 * Writes that bypass the page cache. For bulk data, filling the cache costs as much CPU as
 * decompressing does, and buffered writes to one file take turns.
 */
#pragma once

#include "base/file.h"

/* Offsets and lengths must be multiples of this. */
#define DIRECT_UNIT (4 * KIB)

/*
 * Whether the file is on ext4 or XFS, in blocks of at most DIRECT_UNIT. Other file systems gain nothing from
 * direct writes or reserved space, or stop compressing the file.
 */
bool direct_suits(int fd);
/* Aligned memory, which `direct_write_at` need not copy. Free `*allocation`. */
uint8_t *direct_buffer(size_t size, void **allocation);
/* For a descriptor with O_DIRECT. It does not replace the sync. */
MUST_USE err *direct_write_at(int fd, const char *name, const void *data, size_t length, uint64_t offset);
