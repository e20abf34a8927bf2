/* Fetching whole segments into a directory, outside any recovery. No file that is there is ever replaced. */
#pragma once

#include "archive/archive.h"

typedef struct {
    strings fetched, absent; /* the names, sorted */
} segment_outcome;
void segment_outcome_free(segment_outcome *outcome);
#define AUTO_SEGMENT_OUTCOME __attribute__((cleanup(segment_outcome_free)))

/*
 * Gives two diverged servers the segments that a rewind needs and that they have removed. pg_rewind reads the
 * target's WAL from the last checkpoint that both have, and then replaces it by the source's.
 */
MUST_USE err *segments_restore(archive *a, const char *target, const char *source, segment_outcome *out);

/* Fetches the `count` segments that follow `name` on its timeline into `folder`, which it creates. */
MUST_USE err *segments_prefetch(archive *a, const char *name, unsigned count, const char *folder,
                                segment_outcome *out);
