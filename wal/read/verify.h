/* Reads archived WAL back, and checks each object's checksum and each record's CRC and back pointer. */
#pragma once

#include "wal/timeline/timelines.h"

typedef struct {
    char *key;
    char *problem;
    wal_range spoils; /* whole segments; empty if recovery can do without the object */
    bool lacks_key;   /* or so it seems: damaged first bytes look the same */
} wal_damage;

typedef struct {
    VEC(wal_damage) damage; /* by key, one for each object */
    wal_ranges minimal;     /* the records that set wal_level = minimal; each has been given its mark */
    size_t objects;
    bool is_outdated; /* some objects have gone since the tree was loaded */
} wal_findings;

/*
 * Checks what the tree has of `scope`, or with NULL all that it has. `quick` only lists the objects. Damage
 * is a finding, not an error. Free `out` after a failure too.
 */
MUST_USE err *wal_verify(archive *a, const timeline_tree *tree, const wal_ranges *scope, bool quick,
                         wal_findings *out);
void wal_findings_free(wal_findings *findings);
