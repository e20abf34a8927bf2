/* What the WAL says of one committed transaction: where it ends, and which row versions it made and ended. */
#pragma once

#include "base/id_map.h"
#include "postgres/heap_records.h"
#include "recovery/undo/spill_file.h"

typedef struct archive archive;

/* What one record did to one row. A place of 0 stands for no row. */
typedef struct {
    uint32_t xid;
    heap_action action;
    relation_id file;
    row_address old, new;
} row_step;

typedef struct {
    relation_id id;
    bool ends_rows, makes_rows;
} changed_file;

typedef struct {
    uint32_t xid; /* that of its top level */
    timeline_id timeline;
    lsn commit;    /* where the record starts */
    label segment; /* that holds that place; empty unless the archive has it as a whole file */
    instant time;
    uint32_t database; /* 0 if it changed only what all databases share */
    id_map files;      /* of changed_file, by `id_pair(tablespace, node)` */
    bool ends_rows, makes_rows, drops_files, drops_database;
    bool has_extension_records; /* of a resource manager that is not PostgreSQL's own */

    VEC(uint32_t) xids; /* its own and its committed subtransactions', ascending */
    spill_file steps;   /* of these, and of every younger transaction */
} transaction;
#define TRANSACTION_NONE ((transaction){.steps = SPILL_NONE})

/*
 * `xid` may be a subtransaction's. A `timeline` of 0 is the cluster's. The steps go to a nameless file in
 * `directory`. Free `out` after a failure too.
 */
MUST_USE err *transaction_find(archive *a, uint32_t xid, timeline_id timeline, const char *directory,
                               transaction *out);
/* Visits its steps in order, without those that it rolled back. */
MUST_USE err *transaction_steps(const transaction *t, err *(*visit)(void *context, const row_step *step),
                                void *context);
void transaction_free(transaction *t);
