/*
 * Timeline numbers that a takeover passes over.
 *
 * An archive that does not answer may know of failovers that the others missed. If the new server took one of
 * their numbers, two histories would share their files' names, and could no longer be told apart. So it takes
 * a number well above them (wal/writer/claim.h), and any that turns up later is an ordinary side of a split.
 *
 * PostgreSQL tries one number after another until a history file is absent, both to choose its own and to
 * find the newest. So it gets a stand-in for each skipped number. Stand-ins lie in pg_wal, where streaming
 * standbys ask for them too. They are never archived, since the real file may still come.
 */
#pragma once

#include "wal/timeline/timelines.h"

#define SKIPPED_HISTORY "# This number was skipped, since an archive that did not answer may have used it.\n"

/*
 * The number to take after `newest`, where the archive of this rank among `count` decides. Each archive has
 * its own blocks of numbers, so two takeovers that cannot see each other differ too.
 */
timeline_id skipped_next_timeline(timeline_id newest, size_t rank, size_t count);

/* Gives each number from `first` to before `end` a stand-in in pg_wal, unless it has a file there. */
MUST_USE err *skipped_write(const char *data_directory, timeline_id first, timeline_id end);
bool skipped_is_stand_in(const char *path);

/*
 * Where the run of skipped numbers that begins with `id` ends; `id` itself if it was not skipped. A number
 * counts only if the tree lacks it, and has the timeline that skipped it.
 */
MUST_USE err *skipped_find_end(archive *a, const timeline_tree *tree, timeline_id id, timeline_id *end);
