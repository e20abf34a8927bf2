/*
 * Copies a backup into an archive that has another key.
 *
 * The compressed bytes stay as they are, and are checked on their way. But an index says where each frame
 * lies in the encrypted part, and every object above it holds the seal of the one below. So the indexes, the
 * root, the outline and the sentinel are made anew.
 */
#pragma once

#include "upkeep/copy/objects.h"

/* Its parent and its WAL must be there. ERR_CORRUPT if it is damaged, and ERR_KEY if it cannot be read. */
MUST_USE err *rewrite_backup(const copy_pair *pair, const char *name, uint32_t segment_size);
