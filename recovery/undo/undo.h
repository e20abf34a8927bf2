/* Writing the SQL that reverses one transaction. It reads the archive, and never connects to production. */
#pragma once

#include "recovery/plan/request.h"

typedef struct {
    const restore_request *restore; /* for the scratch servers; its target is the transaction */
    const char *scratch;            /* the directory in which they are made */
    bool skips_conflicts;           /* what the script does unless psql is told otherwise */
} undo_request;

typedef struct {
    uint32_t xid; /* that of the whole transaction, if a subtransaction was named */
    instant time;
    char *database;
    uint64_t downloaded; /* by the copies, once they ran */
    /* Lines of text: what the script does, what it cannot do, and what its reader should know. */
    strings undone, not_undone, notes;
} undo_summary;

/*
 * Streams the script. It succeeds even if `not_undone` has lines, and that script runs only when it is told
 * to. If nothing at all can be undone it fails, and writes nothing. Free `summary` after a failure too.
 */
MUST_USE err *undo_write(archive *a, const undo_request *request, sink out, undo_summary *summary);
void undo_summary_free(undo_summary *summary);
