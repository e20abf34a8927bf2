/*
 * The slot that a clone will stream through. A new one is made only once the clone is complete, so that not
 * even SIGKILL leaves one without its standby; until then a temporary one keeps its name and its place.
 */
#pragma once

#include "postgres/replication.h"

typedef struct {
    replication *walsender; /* borrowed; it owns the temporary slot */
    const char *name;
    bool existed, created;
} clone_slot;

/* Fails unless the slot can be made, or exists and is free. */
MUST_USE err *clone_slot_reserve(replication *walsender, const char *name, clone_slot *out);
/* Makes the slot hold WAL from `position`, which something else must hold meanwhile. */
MUST_USE err *clone_slot_keep(clone_slot *slot, lsn position);
/* Drops it, if it is one that `clone_slot_keep` created. */
void clone_slot_undo(clone_slot *slot);
