/* What a copy of one backup takes: its chain, and the WAL and history files that they need. */
#pragma once

#include "backup/catalog/lineage.h"

typedef struct {
    strings backups;
    wal_ranges wal;
    wal_ranges skipped; /* what lies between the members of the chain */
    history timelines;  /* whose history files it takes; only the numbers count */
} copy_scope;

/* `with_later_wal` adds all that recovery from the backup can reach. Free `out` after a failure too. */
MUST_USE err *copy_scope_of_backup(archive *a, const char *name, bool with_later_wal, copy_scope *out);
void copy_scope_free(copy_scope *scope);
