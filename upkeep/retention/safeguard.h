/*
 * Makes sure that a plan never removes the last way to recover a timeline.
 *
 * On each timeline that must be kept, the newest restorable backup that goes, or whose later WAL does, needs
 * a stand-in: a backup that stays, reaches as far, and has been read back with its chain and its WAL. That
 * also covers the older ones that go, since they would have to replay the same WAL. If there is no stand-in,
 * the backup stays.
 */
#pragma once

#include "upkeep/retention/plan.h"

/* A backup that stays, and the one that it would have to stand in for. */
typedef struct {
    const stored_backup *stand_in, *removed;
    const timeline *timeline; /* NULL if the WAL cannot be made sense of */
} needed_proof;

/*
 * Keeps what has no stand-in, or names in `next` the first that has yet to be read back; its `stand_in` is
 * NULL if none has. Fails if it must keep a target. Makes no request.
 */
MUST_USE err *safeguard_plan(retention_plan *plan, needed_proof *next);

/* The members of the stand-in's chain, and the WAL, that nobody has read back. */
void safeguard_unread(const inventory *stock, const needed_proof *proof, backup_chain *members,
                      wal_ranges *wal);
