/* Reads backups back, each by itself, and checks their objects against their indexes. */
#pragma once

#include "backup/catalog/catalog.h"

typedef struct {
    char *backup;
    char *problem; /* names the object */
} link_damage;

typedef struct {
    VEC(link_damage) damage; /* by backup */
    VEC(link_damage) locked; /* encrypted with a key that is not at hand */
} link_findings;

/*
 * `chosen` are backups of the catalog. `quick` checks only that the objects are there, with their
 * sizes. Damage is a result, not an error; it and clean readings are recorded in the archive. Free `out`
 * after a failure too.
 */
MUST_USE err *links_verify(const catalog *backups, const backup_chain *chosen, bool quick,
                           link_findings *out);
void link_findings_add(link_findings *findings, const char *backup, const char *problem);
void link_findings_free(link_findings *findings);
