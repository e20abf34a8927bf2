/*
 * Writes the files that a chain restores to. Each page is written once, from the newest member that holds it,
 * and only frames with such pages are downloaded. No listing is consulted.
 */
#pragma once

#include "backup/chain/chain.h"
#include "backup/unpack/destination.h"
#include "backup/unpack/selection.h"

typedef struct {
    const chain *chain;
    destination *destination; /* open */
    const skipped_databases *skipped;
} unpack_job;

typedef struct {
    uint64_t bytes, downloaded;
    size_t files;
} unpack_totals;
/* On success every file is written, checked and synced. */
MUST_USE err *unpack_backup(const unpack_job *job, unpack_totals *totals);
