/* Mends WAL files and tails. Private to this folder. */
#pragma once

#include "upkeep/repair/sources.h"

/* Takes a damaged or missing object as `verify` reports it. Finding no good copy is no error. */
MUST_USE err *repair_wal(repair *r, const damage *found);
