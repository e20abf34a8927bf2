/* The part of a script that reverses changes to the rows of tables that exist before and after. */
#pragma once

#include "recovery/undo/relations.h"
#include "recovery/undo/script.h"

typedef struct {
    const relation *before, *after;
    /* Unless it has a new file, as after TRUNCATE; then all its rows count, whatever the WAL says. */
    const changed_file *file;
} changed_table;
typedef VEC(changed_table) changed_tables;

/* The copies must run that have versions of these rows. */
MUST_USE err *rows_undo(copies *c, const changed_tables *tables, script *s);
