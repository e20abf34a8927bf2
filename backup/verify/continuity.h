/* Tells the holes in an archive's WAL that are losses from those that recovery never meets. */
#pragma once

#include "backup/catalog/lineage.h"

typedef struct {
    wal_ranges missing;
    wal_ranges near_head;             /* of those, what overlapping uploads leave when they are cut short */
    VEC(timeline_id) without_history; /* cut off from their ancestors' backups */
    bool may_be_arriving;             /* some of what is missing may be on its way */
} continuity;

/* Of the whole archive, or with `only` of what makes that backup consistent. */
void continuity_check(const lineage *model, const backup_info *only, continuity *out);
void continuity_free(continuity *c);

/* Whether it has the WAL that makes it consistent. */
bool backup_has_its_wal(const lineage *model, const backup_info *backup);
/* And its chain. */
bool backup_is_restorable(const lineage *model, const backup_info *backup);
