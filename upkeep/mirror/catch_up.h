/*
 * Brings an archive and its mirrors level: each gets the WAL, terms and backups that it lacks (difference.h),
 * and the mirrors get the branches and the permanent marks. No deletion is passed on.
 */
#pragma once

#include "upkeep/copy/objects.h"

/*
 * A main archive's branches are included. A mirror that fails does not hold up the others, and gives the
 * error. Damage is no error, and is listed in `totals`.
 */
MUST_USE err *mirrors_catch_up(archive *first, copy_totals *totals);
/* Only the WAL, between any two of an archive and its mirrors. */
MUST_USE err *mirrors_share_wal(archive *a, archive *b);
