/* Gives one side of a difference what it lacks. The two archives must have an engine each. */
#pragma once

#include "upkeep/mirror/difference.h"

/* Its WAL and the terms. What is damaged in the other archive is left out, and noted in `totals`. */
MUST_USE err *supply_wal(archive_difference *d, size_t side, copy_totals *totals);
/* Call it after that, since a backup must not exist before its WAL does. */
MUST_USE err *supply_backups(archive_difference *d, size_t side, copy_totals *totals);
/* Sets in `to` the permanent marks that `from` has. None is taken off. */
MUST_USE err *supply_marks(archive *from, archive *to);
