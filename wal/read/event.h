/* One kind of thing that a transaction did, with the names of what it did that to. */
#pragma once

#include "base/units.h"
#include "wal/read/transactions.h"

typedef struct {
    char *name, *parent; /* as SQL spells them; NULL if unknown, or if it has no parent */
    uint32_t oid, node;  /* 0 if unknown, or if it has no file */
    uint64_t rows;
} event_table;

typedef struct {
    label kind; /* as the manual lists them */
    instant time;
    uint32_t xid;              /* 0 for a restore point */
    lsn position;              /* of the commit record or restore point */
    const char *restore_point; /* its name */
    uint32_t database_oid;     /* 0 if it concerns none */
    char *database;            /* NULL if unknown */
    VEC(event_table) tables;   /* with the most changed rows first */
    strings objects;           /* what it did that to, if not to whole tables */
    strings related;           /* other names under which people would look for it, such as the parents' */
    uint64_t rows;
} wal_event;
typedef VEC(wal_event) wal_events;

/* The transaction's event of this kind, which is added if need be. It is valid until the next call. */
wal_event *events_of_kind(wal_events *events, const committed_transaction *t, uint32_t database,
                          const char *kind);
void events_free(wal_events *events);

/* The object's name as SQL spells it, after that of its schema or table. The caller frees it. */
char *event_name_of(catalog_follower *f, uint32_t database, const catalog_row *row);
/* Adds it once. */
event_table *event_add_table(wal_event *event, catalog_follower *f, const catalog_row *table);

typedef enum { FILE_OF_TABLE, FILE_OF_TOAST, FILE_WITHOUT_ROWS } file_role;
/* Catalogs count as having no rows, and a file of which nothing is known counts as a table's. */
file_role event_file_role(catalog_follower *f, relation_id file);
/* Adds the table that the file belongs to, or else the file by its number. */
event_table *event_add_file(wal_event *event, catalog_follower *f, relation_id file);
