/*
 * The rows of a shared catalog, read from its file. The bytes may come from an archive, and are not trusted.
 */
#pragma once

#include "base/buf.h"

#define SHARED_CATALOG_MAP "global/pg_filenode.map"

/* The number of the catalog's file in "global", which VACUUM FULL changes. `map` is SHARED_CATALOG_MAP. */
uint32_t shared_catalog_file_number(const buf *map, uint32_t oid);

typedef struct {
    const uint8_t *data; /* the columns that are not null */
    size_t length;
    size_t column_count;
    const uint8_t *null_bitmap; /* NULL if no column is null */
} heap_row;

/* Columns count from 0. */
bool heap_row_is_null(const heap_row *row, size_t column);

/*
 * Steps through the rows of whole pages, with `*cursor` at first 0. It leaves out those that the page itself
 * shows to be dead. Without the commit log it cannot tell of the others, so some of them may be dead too.
 */
bool heap_next_row(const buf *pages, size_t *cursor, heap_row *row);
