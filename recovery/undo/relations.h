/* What a copy's catalog says of its relations. Names and types are quoted, as SQL takes them. */
#pragma once

#include "recovery/undo/copies.h"

typedef struct {
    int number;
    char *name, *type;
    bool is_generated;
} column;

typedef struct {
    char *name; /* with its schema */
    uint32_t oid, root_oid;
    char kind;     /* as in pg_class */
    uint64_t file; /* `id_pair(tablespace, node)` */
    bool is_logged, is_heap, is_populated;
    char *root;           /* of its partition tree, or else its own name */
    char *parent, *bound; /* of a partition; otherwise empty */
    VEC(column) columns;
} relation;

typedef struct {
    VEC(relation) by_name;
    id_map by_oid; /* of pointers into that */
} relation_list;

/*
 * Lists the users' tables, views, sequences and partitioned indexes, or with `oids`, which is an array in
 * SQL's notation, only those. Free `out` after a failure too.
 */
MUST_USE err *relations_load(const copy *c, const char *oids, relation_list *out);
void relations_free(relation_list *list);

/* These three return NULL if there is none. */
const relation *relation_named(const relation_list *list, const char *name);
const relation *relation_with_oid(const relation_list *list, uint32_t oid);
const column *column_named(const relation *r, const char *name);

typedef enum { COLUMN_NAMES, COLUMN_DEFINITIONS, STORED_COLUMN_NAMES } column_style;
/* Appends ", " and a name, or a name and a type, for each column. */
void relation_list_columns(const relation *r, column_style style, buf *out);

/* Whether the two versions of a table hold their rows in the same file, under the same column numbers. */
bool relation_keeps_rows(const relation *before, const relation *after);
/* Whether the transaction dropped this column of a table that it kept. */
bool relation_lost_column(const relation *before, const relation *after, const column *c);
/* Whether the two have the same columns, apart from such dropped ones. */
bool relation_keeps_shape(const relation *before, const relation *after);
