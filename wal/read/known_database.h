/* The committed state of one database, as far as naming and sizing its tables needs it. */
#pragma once

#include "wal/read/catalog_pages.h"
#include "wal/read/catalog_source.h"

/* The catalogs whose rows are kept. Those of the others matter only as they change. */
enum { KEPT_RELATIONS, KEPT_SCHEMAS, KEPT_PARENTS, KEPT_DATABASES, KEPT_COUNT };

/* The shared catalogs count as database 0. */
typedef struct {
    uint32_t oid;
    uint32_t in_backup; /* the database whose files in the backup it starts from, which may be its template */
    bool is_from_backup;
    id_map rows[KEPT_COUNT];                                  /* of catalog_row */
    id_map relation_of_node, owner_of_toast, node_of_catalog; /* of uint32_t */
    id_map sizes;                                             /* by node */
    catalog_pages pages;
    id_map completed_nodes; /* whose pages have been completed from the backup */
} known_database;

/* Replaces any earlier version of the row. */
void known_database_put(known_database *d, const catalog_row *row);
void known_database_remove(known_database *d, const catalog_row *row);
/* Notes the file of a relation. One whose pg_class row gives none is listed in pg_filenode.map. */
void known_database_place(known_database *d, uint32_t oid, uint32_t node);
void known_database_forget_node(known_database *d, uint32_t node);

/* These give NULL or 0 for what is unknown. */
const catalog_row *known_database_row(const known_database *d, int kept, uint32_t oid);
uint32_t known_database_oid_of_node(const known_database *d, uint32_t node);
const catalog_row *known_database_parent(const known_database *d, uint32_t child, uint32_t number);
const catalog_row *known_database_toast_owner(const known_database *d, uint32_t toast);
uint32_t known_database_catalog_node(const known_database *d, system_catalog catalog);

/* A table's rows are those that the backup holds, or none for a later file, plus what commits have added. */
void known_database_start_size(known_database *d, uint32_t node);
void known_database_grow(known_database *d, const catalog_source *source, uint32_t node, int64_t rows,
                         lsn position);
/* Reads the table only if `changed` rows could be much of it. Negative if nothing is known. */
int64_t known_database_size(known_database *d, catalog_source *source, uint32_t node, uint64_t changed,
                            lsn position);

/* Into an empty one, which keeps its `oid`. */
void known_database_copy(const known_database *from, known_database *to);
/* Leaves it empty, with its `oid`. */
void known_database_clear(known_database *d);
