/* Reads the records by which wal/timeline/gaps.h tells a lost segment from one that was in flight. */
#pragma once

#include "wal/timeline/timelines.h"

/* Reads the stamps that follow each unexpired hole of the archive's own timelines. No hole, no request. */
MUST_USE err *gap_evidence_read(archive *a, timeline_tree *tree);

/*
 * Looks for segments that were deleted from the head of each timeline, where no later object can tell of
 * them. It goes by what the primary's watcher last reported, and by a versioned bucket's delete markers. That
 * is two requests for each timeline, so loading a tree leaves it out.
 */
MUST_USE err *gap_evidence_find_deleted(archive *a, timeline_tree *tree);

/*
 * Marks a record that sets wal_level = minimal. Readers may lack the right to write, so a failure is only
 * logged.
 */
void unreplayable_note(archive *a, timeline_id id, lsn record, uint32_t segment_size);
