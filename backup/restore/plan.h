/* Choosing the backup and timeline of a recovery, and proving that its WAL is there, before any download. */
#pragma once

#include "backup/catalog/lineage.h"
#include "backup/restore/request.h"

/* Points into the lineage. */
typedef struct {
    const backup_info *backup;
    const timeline *timeline;
    lsn end; /* of the WAL that will be replayed */
    bool is_copy;
} recovery_plan;

MUST_USE err *recovery_plan_make(const lineage *model, const restore_request *request, recovery_plan *out);
