/* What the rows of the system catalogs say about the objects that people name. */
#pragma once

#include "base/common.h"

/* Objects and files that initdb did not make have numbers from here on. */
#define FIRST_USER_OID 16384
#define SQL_NAME_SIZE 64
/* Every column that is read here lies within this many bytes of the first. */
#define CATALOG_ROW_HEAD 128

/* The catalogs that are read, by their OIDs. */
typedef enum {
    PG_TYPE = 1247,
    PG_ATTRIBUTE = 1249,
    PG_PROC = 1255,
    PG_CLASS = 1259,
    PG_AUTHID = 1260,
    PG_DATABASE = 1262,
    PG_CONSTRAINT = 2606,
    PG_INDEX = 2610,
    PG_INHERITS = 2611,
    PG_NAMESPACE = 2615,
    PG_REWRITE = 2618,
    PG_TRIGGER = 2620,
    PG_EXTENSION = 3079,
    PG_POLICY = 3256,
    PG_PUBLICATION = 6104,
} system_catalog;

bool system_catalog_is_read(uint32_t oid);

/* A member that the catalog lacks is 0. */
typedef struct {
    system_catalog catalog;
    uint32_t oid;    /* of a column, its number; in pg_inherits, the child's */
    uint32_t number; /* in pg_inherits, which of the child's parents this is, from 1 */
    uint32_t schema;
    uint32_t table; /* that it belongs to; in pg_inherits, the parent */
    char name[SQL_NAME_SIZE];
    bool is_implied; /* it comes and goes with another object, as an array type does */

    /* In pg_class. */
    uint32_t node, tablespace, toast;
    float estimated_rows; /* 0 or less if nobody has counted them */
    char kind;            /* relkind */
    bool is_temporary, is_shared;

    bool is_dropped;   /* in pg_attribute */
    uint32_t encoding; /* in pg_database */
} catalog_row;

/* `head` has CATALOG_ROW_HEAD bytes, which may be anything. */
catalog_row catalog_row_parse(system_catalog catalog, int major, const uint8_t *head);
/* The same for every version of one object's row, and unique within its catalog and database. */
uint64_t catalog_row_key(const catalog_row *row);
/* What SQL calls such an object, as in DROP; NULL for a row that is no object by itself. */
const char *catalog_row_noun(const catalog_row *row);
/* Whether it is a relation that holds people's rows, or stands for some that do. */
bool catalog_row_is_table(const catalog_row *row);
/* For the table into which VACUUM FULL and its like copy another, that other's OID; otherwise 0. */
uint32_t catalog_row_rewritten_table(const catalog_row *row);
