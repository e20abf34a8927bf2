#include "wal/read/known_database.h"

/* A table that the statistics put at this many rows, and far above a change, is not worth counting. */
#define SURELY_LARGE 1000
#define FAR_ABOVE 8

typedef struct {
    int64_t at_start, growth;
    enum { NOT_COUNTED, COUNTED, UNCOUNTABLE } state;
} table_size;

static uint32_t number_in(const id_map *map, uint32_t id)
{
    const uint32_t *number = id_map_find(map, id);
    return number ? *number : 0;
}

static id_map *rows_like(known_database *d, const catalog_row *row)
{
    static const system_catalog kept[KEPT_COUNT] = {PG_CLASS, PG_NAMESPACE, PG_INHERITS, PG_DATABASE};
    for (size_t i = 0; i < KEPT_COUNT; i++)
        if (kept[i] == row->catalog)
            return &d->rows[i];
    return NULL;
}

void known_database_place(known_database *d, uint32_t oid, uint32_t node)
{
    *ID_MAP_ENSURE(&d->relation_of_node, node, uint32_t) = oid;
    if (system_catalog_is_read(oid))
        *ID_MAP_ENSURE(&d->node_of_catalog, oid, uint32_t) = node;
}

void known_database_put(known_database *d, const catalog_row *row)
{
    id_map *rows = rows_like(d, row);
    if (!rows)
        return;
    *ID_MAP_ENSURE(rows, catalog_row_key(row), catalog_row) = *row;
    if (row->node && !row->is_temporary)
        known_database_place(d, row->oid, row->node);
    if (row->toast)
        *ID_MAP_ENSURE(&d->owner_of_toast, row->toast, uint32_t) = row->oid;
}

void known_database_remove(known_database *d, const catalog_row *row)
{
    id_map *rows = rows_like(d, row);
    if (rows)
        id_map_remove(rows, catalog_row_key(row));
    if (row->catalog == PG_CLASS)
        id_map_remove(&d->owner_of_toast, row->oid);
}

void known_database_forget_node(known_database *d, uint32_t node)
{
    id_map_remove(&d->relation_of_node, node);
    id_map_remove(&d->sizes, node);
}

const catalog_row *known_database_row(const known_database *d, int kept, uint32_t oid)
{
    return id_map_find(&d->rows[kept], oid);
}

uint32_t known_database_oid_of_node(const known_database *d, uint32_t node)
{
    return node < FIRST_USER_OID ? node : number_in(&d->relation_of_node, node);
}

const catalog_row *known_database_parent(const known_database *d, uint32_t child, uint32_t number)
{
    const catalog_row *link = id_map_find(&d->rows[KEPT_PARENTS], id_pair(number, child));
    return link ? known_database_row(d, KEPT_RELATIONS, link->table) : NULL;
}

const catalog_row *known_database_toast_owner(const known_database *d, uint32_t toast)
{
    return known_database_row(d, KEPT_RELATIONS, number_in(&d->owner_of_toast, toast));
}

uint32_t known_database_catalog_node(const known_database *d, system_catalog catalog)
{
    uint32_t node = number_in(&d->node_of_catalog, catalog);
    return node ? node : catalog;
}

void known_database_start_size(known_database *d, uint32_t node)
{
    *ID_MAP_ENSURE(&d->sizes, node, table_size) = (table_size){.state = COUNTED};
}

void known_database_grow(known_database *d, const catalog_source *source, uint32_t node, int64_t rows,
                         lsn position)
{
    table_size *size = ID_MAP_ENSURE(&d->sizes, node, table_size);
    if (size->state == COUNTED || position >= source->finish)
        size->growth += rows;
}

int64_t known_database_size(known_database *d, catalog_source *source, uint32_t node, uint64_t changed,
                            lsn position)
{
    table_size *size = ID_MAP_ENSURE(&d->sizes, node, table_size);
    const catalog_row *table = known_database_row(d, KEPT_RELATIONS, known_database_oid_of_node(d, node));
    int64_t estimate = table && table->estimated_rows >= 1 ? (int64_t)MIN(table->estimated_rows, 1e15F) : -1;
    int64_t at_least = estimate + MIN(size->growth, 0);
    bool is_large = at_least >= SURELY_LARGE && (uint64_t)at_least > FAR_ABOVE * changed;
    if (size->state == NOT_COUNTED && !is_large && position >= source->finish)
        size->state =
            catalog_source_count_rows(source, d->in_backup, node, &size->at_start) ? COUNTED : UNCOUNTABLE;
    if (size->state == COUNTED)
        return MAX(size->at_start + size->growth, 0);
    return estimate < 0 ? -1 : MAX(estimate + size->growth, 0);
}

void known_database_copy(const known_database *from, known_database *to)
{
    to->in_backup = from->in_backup;
    to->is_from_backup = from->is_from_backup;
    for (size_t i = 0; i < KEPT_COUNT; i++)
        id_map_copy(&from->rows[i], &to->rows[i], sizeof(catalog_row));
    id_map_copy(&from->relation_of_node, &to->relation_of_node, sizeof(uint32_t));
    id_map_copy(&from->owner_of_toast, &to->owner_of_toast, sizeof(uint32_t));
    id_map_copy(&from->node_of_catalog, &to->node_of_catalog, sizeof(uint32_t));
    id_map_copy(&from->sizes, &to->sizes, sizeof(table_size));
    catalog_pages_copy(&from->pages, &to->pages);
}

void known_database_clear(known_database *d)
{
    for (size_t i = 0; i < KEPT_COUNT; i++)
        id_map_free(&d->rows[i], NULL);
    id_map_free(&d->relation_of_node, NULL);
    id_map_free(&d->owner_of_toast, NULL);
    id_map_free(&d->node_of_catalog, NULL);
    id_map_free(&d->sizes, NULL);
    id_map_free(&d->completed_nodes, NULL);
    catalog_pages_free(&d->pages);
    *d = (known_database){d->oid, d->oid};
}
