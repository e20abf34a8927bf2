/* What a transaction that changed the catalog did, found by comparing the two copies. */
#pragma once

#include "recovery/undo/columns.h"
#include "recovery/undo/dump.h"
#include "recovery/undo/rows.h"

typedef VEC(const dump_entry *) entry_list;
typedef VEC(const relation *) relation_pointers;

typedef struct {
    relation_list before, after;
    schema_dump dump_before, dump_after;

    /* What can be reversed. These point into the above. */
    id_map gone; /* the set of the addresses of the earlier entries that are to be made again */
    changed_tables tables;
    VEC(narrowed_table) narrowed;
    relation_pointers restarted; /* sequences */
} difference;

/* Both copies must run. Adds to the summary what cannot be reversed. Free `out` after a failure too. */
MUST_USE err *difference_find(copies *c, script *s, difference *out);
/* Adds the tables that changed by more than losing columns. It alters the earlier copy, so call it last. */
MUST_USE err *difference_check_narrowed(const copies *c, const difference *d, script *s);
void difference_free(difference *d);

static inline bool difference_lacks(const difference *d, const dump_entry *entry)
{
    return id_map_find(&d->gone, (uintptr_t)entry);
}

/* NULL unless the entry is that of a table which has lost columns. */
const narrowed_table *difference_narrowed(const difference *d, const dump_entry *entry);
/* The earlier relation that the entry creates; NULL if it is none. */
const relation *difference_relation(const difference *d, const dump_entry *entry);

/* Takes the table if the WAL has changes to its rows, or if it has a new file; or says why it cannot. */
void difference_add_table(const transaction *t, const relation *before, const relation *after,
                          changed_tables *tables, script *s);
