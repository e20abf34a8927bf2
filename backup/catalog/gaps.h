/*
 * Which gaps in the WAL matter to an archive's backups.
 *
 * wal/timeline/gaps.h says what kind each gap is. A gap matters only if it follows a backup, since WAL from
 * before the oldest one is never replayed. It is "bridged" if a sound backup starts after it: a restore of
 * the latest state then avoids the gap, and only some earlier states are lost.
 */
#pragma once

#include "backup/catalog/lineage.h"
#include "wal/timeline/gaps.h"

/*
 * Appends, oldest first, the gaps of every kind that recovery along this ancestry meets from any backup.
 * With `live`, which may be NULL and must have this ancestry, they go on up to what that server will still
 * send. A restore brings back all that is archived unless one of them `gap_is_damage` and is not bridged.
 */
void lineage_gaps_along(const lineage *model, const history *h, const live_server *live, gap_list *out);
/* Appends those of one timeline's own WAL that follow a backup, also beyond where a successor forks. */
void lineage_gaps_of(const lineage *model, const timeline *t, gap_list *out);

/* For drawing a timeline: appends the holes that may be losses to `lost`, and intended ones to `expired`. */
typedef VEC(wal_run) wal_gaps;
void lineage_gaps(const lineage *model, const timeline *t, wal_gaps *lost, wal_gaps *expired);

/* Adds the segments that recovery from the backup reads until it is consistent. */
void lineage_backup_wal(const lineage *model, const backup_info *backup, wal_ranges *all,
                        wal_ranges *missing);
