/* A database's schema as pg_dump sees it: the entries of its custom format, in an order that can be restored.
 */
#pragma once

#include "recovery/undo/copies.h"

typedef enum { SECTION_ANY = 1, SECTION_BEFORE_DATA, SECTION_DATA, SECTION_AFTER_DATA } dump_section;

/* No text is NULL. */
typedef struct {
    uint32_t catalog, oid; /* 0 for grants, comments and their like */
    dump_section section;
    char *kind; /* such as "TABLE" or "FK CONSTRAINT" */
    char *schema, *name;
    char *create, *drop; /* statements */
    char *tablespace, *method, *owner;
} dump_entry;

typedef struct {
    VEC(dump_entry) entries;
    VEC(const dump_entry *) by_name;
} schema_dump;

/* Free `out` after a failure too. */
MUST_USE err *dump_take(const copy *c, schema_dump *out);
void dump_free(schema_dump *dump);

/* The entry for an object of the same kind and name, preferring one with the same definition. May be NULL. */
const dump_entry *dump_find(const schema_dump *dump, const dump_entry *like);
bool dump_entries_equal(const dump_entry *a, const dump_entry *b);
/* Such as "index public.orders_pkey". The caller frees it. */
char *dump_entry_describe(const dump_entry *entry);
