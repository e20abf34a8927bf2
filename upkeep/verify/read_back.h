/* Reads backups and WAL back, and records in the archive's findings what came of it. */
#pragma once

#include "backup/catalog/lineage.h"
#include "upkeep/verify/backup_content.h"
#include "wal/read/verify.h"

typedef struct {
    backup_findings members;
    wal_findings wal;
    /* Why something could not be read at all: an ERR_KEY, which is no damage. NULL if everything could. */
    err *locked;
} read_back_result;

/*
 * Reads the `chosen` backups, each by itself, and what the model has of `wal`, or with NULL all its WAL.
 * `quick` checks only presence and sizes, so it can find damage and never clears any. Free `out` after a
 * failure too.
 */
MUST_USE err *read_back(const lineage *model, const backup_chain *chosen, const wal_ranges *wal, bool quick,
                        read_back_result *out);
void read_back_result_free(read_back_result *result);

/* The finding that tells of this damage. It borrows its texts. */
stored_finding wal_damage_as_finding(const lineage *model, const wal_damage *found);
