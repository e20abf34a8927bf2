/*
 * Finds the WAL that an archive should have and lacks, without reading any. wal/timeline/gaps.h judges each
 * gap.
 */
#pragma once

#include "backup/catalog/gaps.h"

typedef struct {
    wal_ranges missing;
    wal_ranges near_head; /* of those, what a writer that left no record may have had in flight */
    gap_list unreplayable;
    VEC(timeline_id) without_history; /* cut off from their ancestors' backups */
    bool may_be_arriving;             /* some of what is missing may be on its way */
} continuity;

/* Of the whole archive, or with `only` of what makes that backup consistent. */
void continuity_check(const lineage *model, const backup_info *only, continuity *out);
/*
 * Adds to the model what only a full check looks for: segments under delete markers, and the records in
 * `minimal` (wal/read/verify.h), whose marks a reader without the right to write could not store.
 */
MUST_USE err *continuity_add_evidence(lineage *model, const wal_ranges *minimal);
void continuity_free(continuity *c);

/* Whether it has the WAL that makes it consistent. */
bool backup_has_its_wal(const lineage *model, const backup_info *backup);
/* Whether it has that WAL and its whole chain. */
bool backup_is_restorable(const lineage *model, const backup_info *backup);
