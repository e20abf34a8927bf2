/* Fetching whole segments into a directory, outside any recovery. No file that is there is ever replaced. */
#pragma once

#include "archive/archive.h"

typedef struct {
    strings fetched, absent; /* the names, sorted */
} segment_outcome;
void segment_outcome_free(segment_outcome *outcome);
#define AUTO_SEGMENT_OUTCOME __attribute__((cleanup(segment_outcome_free)))

/*
 * For pg_rewind, which copies the source's WAL to the target: gives the source's pg_wal the segments that it
 * lacks between the point where the two diverged and its last checkpoint.
 */
MUST_USE err *segments_restore(archive *a, const char *target, const char *source, segment_outcome *out);

/* Fetches the `count` segments that follow `name` on its timeline into `folder`, which it creates. */
MUST_USE err *segments_prefetch(archive *a, const char *name, unsigned count, const char *folder,
                                segment_outcome *out);
