/* Which timeline a user means who has not named one. */
#pragma once

#include "backup/catalog/windows.h"
#include "wal/writer/succession.h"

typedef VEC(const timeline *) timeline_list;

/* The cluster's timeline. ERR_CONFLICT while the archive is split. */
MUST_USE err *timeline_choose_cluster(const lineage *model, const succession *cluster, const timeline **out);
/* ERR_CONFLICT unless every side of a split has the timeline's WAL up to `until`. */
MUST_USE err *timeline_require_common(const lineage *model, const succession *cluster, const timeline *t,
                                      lsn until);
/* Whether `resolve --keep` chose another side. Such a timeline is followed only when it is named. */
bool timeline_was_given_up(const lineage *model, const succession *cluster, const timeline *t);

/*
 * The timeline that was being written at that time, then those that took over from it without dropping any of
 * its commits: the end of its WAL may be archived only as the start of theirs.
 */
MUST_USE err *timelines_live_at(const lineage *model, const succession *cluster, instant time,
                                timeline_list *out);

/* Where the WAL of `other` stops being that of `followed`; LSN_NEVER if it has none of its own after. */
lsn timeline_divergence(const timeline *followed, const timeline *other);
