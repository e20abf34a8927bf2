/* The rows in a table's pages. The bytes may come from an archive, and are not trusted. */
#pragma once

#include "base/buf.h"

#define CATALOG_MAP_NAME "pg_filenode.map"
#define SHARED_CATALOG_MAP "global/" CATALOG_MAP_NAME

/* The number of the catalog's file in "global", which VACUUM FULL changes. `map` is SHARED_CATALOG_MAP. */
uint32_t shared_catalog_file_number(const buf *map, uint32_t oid);
/* Steps through the entries of any pg_filenode.map, with `*cursor` at first 0. */
bool catalog_map_next(const buf *map, size_t *cursor, uint32_t *oid, uint32_t *file_number);

/* Stand for transactions whose outcome a page itself shows. */
#define XID_NONE 0
#define XID_COMMITTED 2

typedef struct {
    const uint8_t *data; /* the columns that are not null */
    size_t length;
    size_t column_count;
    const uint8_t *null_bitmap; /* NULL if no column is null */
    /* The transactions that wrote and that removed it. Each may be XID_NONE or XID_COMMITTED. */
    uint32_t inserter, deleter;
} heap_row;

/* Columns count from 0. */
bool heap_row_is_null(const heap_row *row, size_t column);

/* How many places for rows the page has; 0 if it is not a table's. They count from 1, and may be unused. */
size_t heap_page_places(const uint8_t *page);
/* Gives dead rows too. */
bool heap_page_row(const uint8_t *page, size_t place, heap_row *row);

/*
 * Steps through the rows of whole pages, with `*cursor` at first 0. It leaves out those that the page itself
 * shows to be dead. Without the commit log it cannot tell of the others, so some of them may be dead too.
 */
bool heap_next_row(const buf *pages, size_t *cursor, heap_row *row);
