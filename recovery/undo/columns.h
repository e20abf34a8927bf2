/* The parts of a script that bring back the columns that were dropped from a table. */
#pragma once

#include "recovery/undo/relations.h"
#include "recovery/undo/script.h"

typedef struct {
    const relation *before, *after;
    char *numbers; /* of the dropped columns, as an array in SQL's notation */
} narrowed_table;

/* False if the table has lost no column. Otherwise the caller frees `out->numbers`. */
bool columns_find_dropped(const relation *before, const relation *after, narrowed_table *out);

/* The script needs these in this order, each for all such tables before the next. */
MUST_USE err *columns_add(const copies *c, const narrowed_table *table, script *s);
MUST_USE err *columns_set_options(const copies *c, const narrowed_table *table, script *s);
MUST_USE err *columns_fill(const copies *c, const narrowed_table *table, script *s);
MUST_USE err *columns_constrain(const copies *c, const narrowed_table *table, script *s);

/* Drops them on the earlier copy too, after which any difference between the copies has another cause. */
MUST_USE err *columns_drop_on_copy(const copies *c, const narrowed_table *table);
