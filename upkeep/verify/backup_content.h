/* Reads backups back, each by itself, and checks their objects against their indexes. */
#pragma once

#include "backup/catalog/catalog.h"

typedef struct {
    char *backup;
    char *problem; /* names the object */
} backup_damage;
typedef VEC(backup_damage) backup_damages;

typedef struct {
    backup_damages damage;    /* by backup */
    backup_damages needs_key; /* encrypted with a key that is not at hand */
} backup_findings;

/*
 * `chosen` are backups of the catalog. `quick` checks only that the objects are there, with their
 * sizes. Damage is a result, not an error; it and clean readings are recorded in the archive. Free `out`
 * after a failure too.
 */
MUST_USE err *verify_backups(const catalog *backups, const backup_chain *chosen, bool quick,
                             backup_findings *out);
void backup_damages_add(backup_damages *list, const char *backup, const char *problem);
void backup_findings_free(backup_findings *findings);
#define AUTO_BACKUP_FINDINGS __attribute__((cleanup(backup_findings_free)))
