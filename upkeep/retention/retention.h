/* Runs `expire` or a form of `delete` from start to end, and says what goes and what stays recoverable. */
#pragma once

#include "backup/catalog/windows.h"
#include "upkeep/retention/plan.h"

typedef struct {
    size_t objects;
    uint64_t bytes;
} object_totals;

typedef struct {
    inventory stock;
    retention_plan plan;
    /* What goes. */
    object_totals backups, leftovers, wal;
    /* What stays: the restorable backups, the WAL, and the windows that the two give. */
    lineage remaining;
    recovery_windows windows;
} retention_result;

/* Changes nothing without `confirm`. Free `out` after a failure too. */
MUST_USE err *retention_run(archive *a, root_chooser choose, const void *request, bool confirm,
                            retention_result *out);
void retention_result_free(retention_result *result);
