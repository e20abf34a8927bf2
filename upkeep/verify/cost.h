/*
 * Works out which recovery windows an archive has lost to damage.
 *
 * The windows are computed twice: as if nothing were damaged or missing, and with all of that removed. The
 * difference is the cost.
 */
#pragma once

#include "backup/catalog/windows.h"

typedef struct {
    wal_range range;
    instant from_time, to_time; /* 0 if unknown */
} lost_window;

typedef struct {
    VEC(lost_window) lost;
    strings backups;            /* that cannot be restored */
    recovery_windows remaining; /* points into the model */
} damage_cost;

/*
 * Removes the damaged backups and WAL from the model. `missing` is what it lacks already and should have.
 * Free `out` after a failure too.
 */
MUST_USE err *cost_assess(lineage *model, const strings *damaged_backups, const wal_ranges *damaged_wal,
                          const wal_ranges *missing, damage_cost *out);
void cost_free(damage_cost *cost);
