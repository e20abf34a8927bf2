/* Where a branch's server is, so that a branch in use is not deleted. */
#pragma once

#include "archive/archive.h"

/* Does nothing for the main archive. */
MUST_USE err *branch_note_writer(archive *a, const char *data_directory);
/* Whether a server other than this one has been made for it. */
MUST_USE err *branch_has_other_writer(archive *branch, const char *data_directory, bool *other);
/* ERR_CONFLICT if its server is alive. One on another host that has no watcher counts if it has written
 * lately. */
MUST_USE err *branch_refuse_if_written(archive *branch, const store_listing *objects);
