/* Which timeline a user means who has not named one. */
#pragma once

#include "backup/catalog/windows.h"

typedef VEC(const timeline *) timeline_list;

/*
 * ERR_CONFLICT if an older timeline was still being written after this one, or one of its ancestors, began,
 * and nothing shows which of the two is the cluster.
 */
MUST_USE err *timeline_refuse_rivals(const lineage *model, const timeline *followed);

/* The newest, unless it has a rival. */
MUST_USE err *timeline_choose_latest(const lineage *model, const timeline **out);

/*
 * The timeline that was being written at that time, then those that took over from it without dropping any of
 * its commits: the end of its WAL may be archived only as the start of theirs.
 */
MUST_USE err *timelines_live_at(const lineage *model, instant time, timeline_list *out);

/* Where the WAL of `other` stops being that of `followed`; LSN_NEVER if it has none of its own after. */
lsn timeline_divergence(const timeline *followed, const timeline *other);
