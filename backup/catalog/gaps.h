/* The WAL that an archive should have and lacks. */
#pragma once

#include "backup/catalog/lineage.h"

/* A stretch of a timeline's own WAL that is missing though later WAL, or a later fork, is there. */
typedef VEC(wal_run) wal_gaps;
/* Appends those that are there on purpose to `expired`, and the others to `lost`. */
void lineage_gaps(const lineage *model, const timeline *t, wal_gaps *lost, wal_gaps *expired);

/* Adds the segments that recovery from the backup reads until it is consistent. */
void lineage_backup_wal(const lineage *model, const backup_info *backup, wal_ranges *all,
                        wal_ranges *missing);
