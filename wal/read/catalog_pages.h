/*
 * What lies at each place in the pages of a database's catalogs, dead or alive.
 *
 * The WAL names a deleted row only by its place, and leaves out of an updated row the bytes that it shares
 * with the old one. So the start of each row is kept here, from when the WAL shows it or its page.
 */
#pragma once

#include "base/id_map.h"
#include "postgres/catalog_rows.h"
#include "postgres/heap_records.h"
#include "postgres/heap_rows.h"

typedef struct {
    uint16_t length; /* of all its columns; 0 if the row is unknown */
    uint8_t bytes[CATALOG_ROW_HEAD];
} row_head;

row_head row_head_of(const heap_row *row);
/* `old` is the row that it replaces, if any. */
row_head row_head_written(const written_row *row, const row_head *old);

/* All zeros is empty. */
typedef struct {
    id_map pages;
} catalog_pages;

/* NULL stands for an empty page. */
void catalog_pages_replace(catalog_pages *p, uint32_t node, uint32_t block, const uint8_t *page);
/* Takes from an older copy of the file the rows that are not known yet. */
void catalog_pages_complete(catalog_pages *p, uint32_t node, const buf *file);
void catalog_pages_put(catalog_pages *p, uint32_t node, row_address at, const row_head *row);
row_head catalog_pages_get(const catalog_pages *p, uint32_t node, row_address at);
void catalog_pages_copy(const catalog_pages *from, catalog_pages *to);
void catalog_pages_free(catalog_pages *p);
