/*
 * Two timelines of one number, each in its own archive.
 *
 * A takeover by wal-c cannot cause that (wal/timeline/skipped.h), but another tool can promote a server that
 * reaches only some of the archives. Everything else goes by names, and would blend the two histories. They
 * differ in their fork, or else in their first segment, which has the time of the promotion.
 */
#pragma once

#include "wal/timeline/timelines.h"

/*
 * ERR_CONFLICT if the two have different timelines of this number. What either lacks or cannot read proves
 * nothing. A first segment that lies in `compared` is not read again.
 */
MUST_USE err *namesakes_refuse(archive *a, archive *b, timeline_id id, uint32_t segment_size,
                               const wal_ranges *compared);
/* The same for the newest timeline, among the members of an archive that may be united. */
MUST_USE err *namesakes_refuse_among(archive *a, const timeline_tree *tree);
