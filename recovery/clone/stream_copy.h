/* Unpacking one BASE_BACKUP stream, for a role that may do no more. */
#pragma once

#include "backup/source/stream.h"
#include "recovery/clone/clone.h"

/* Writes every entry into the open, empty destination. */
MUST_USE err *stream_copy_files(stream_source *stream, destination *d, uint64_t max_rate,
                                clone_totals *totals);
