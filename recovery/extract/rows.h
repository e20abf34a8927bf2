/* Reading the chosen rows: as CSV, or into bare tables of the scratch server, for pg_dump to take. */
#pragma once

#include "recovery/extract/selection.h"

/* With a line of headings. `where` may be NULL. Adds to `*rows`. */
MUST_USE err *rows_write_csv(session *s, const chosen_table *table, const char *where, sink out,
                             int64_t *rows);

typedef struct {
    char *name;           /* of the new table or schema, as SQL has it */
    char *missing_schema; /* that the dump will not create though it is new, as SQL has it; else NULL */
    int64_t rows;
} bare_copy;

/*
 * Copies the one chosen table, or the tables of the one chosen schema, and makes the copy the selection. A
 * NULL `new_name` keeps a table's own. Free `out`'s strings after a failure too.
 */
MUST_USE err *rows_copy_bare(selection *s, const char *where, const char *new_name, bare_copy *out);
