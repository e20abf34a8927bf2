/*
 * The slot that a restored standby streams through. One that no standby will use fills its primary's disk, so
 * it is made only once the directory is complete. A restore that is killed before then has made none, and one
 * that is killed afterwards has left a standby whose slot it is. Until then the archive keeps the WAL.
 */
#pragma once

#include "recovery/plan/new_server.h"

/* Does nothing unless a slot is asked for. A primary that is out of reach is only a warning. */
MUST_USE err *standby_slot_make(const upstream *followed, bool *was_made);
/* After a failure, drops the slot that `standby_slot_make` made, unless something streams through it. */
void standby_slot_undo(const upstream *followed);
