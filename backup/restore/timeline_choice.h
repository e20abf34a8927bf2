/* Which timeline a user means who has not named one. */
#pragma once

#include "backup/catalog/windows.h"

typedef VEC(const timeline *) timeline_list;

/* The newest, unless two timelines were being written at once and nothing shows which is the cluster. */
MUST_USE err *timeline_choose_latest(const lineage *model, const timeline **out);

/*
 * The timeline that was being written at that time, then those that took over from it without dropping any of
 * its commits: the end of its WAL may be archived only as the start of theirs.
 */
MUST_USE err *timelines_live_at(const lineage *model, instant time, timeline_list *out);

/* Where the WAL of `other` stops being that of `followed`; LSN_NEVER if it has none of its own beyond that.
 */
lsn timeline_divergence(const timeline *followed, const timeline *other);
