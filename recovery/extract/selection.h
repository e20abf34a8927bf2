/* Finding the database, tables and schemas that the user has named, as they were at the target. */
#pragma once

#include "recovery/extract/extract.h"

typedef struct {
    char *oid;
    char *schema, *name; /* plain */
    char *quoted;        /* both, as SQL has them */
    bool takes_heirs;    /* its partitions' or children's rows count as its own */
    bool is_dumpable;    /* pg_dump would both create it and write its rows */
} chosen_table;

typedef struct {
    char *database;
    session *session; /* in it, with the database's own search_path */
    VEC(chosen_table) tables;
    strings schemas; /* their OIDs */
} selection;

/* Free `out` after a failure too. */
MUST_USE err *selection_find(scratch *server, const extract_request *request, selection *out);
/*
 * Adds the tables of its schemas, or of the whole database if nothing was named, so that each row is in
 * exactly one of them.
 */
MUST_USE err *selection_expand(selection *s);
/* Warns of the unlogged tables in its schemas, or in the whole database, since no archive has their rows. */
MUST_USE err *selection_warn_of_unlogged(const selection *s);
/* Appends pg_dump's options for its schemas, and for its tables with their partitions and children. */
MUST_USE err *selection_list_options(const selection *s, strings *options);
/* Makes it just the table or the schema that has this OID. */
MUST_USE err *selection_replace(selection *s, const char *oid, bool is_schema);
void selection_free(selection *s);
