#include "wal/read/catalog_pages.h"

#include "postgres/page.h"

/* A row's header and its place take this much. */
#define MOST_PLACES (PG_PAGE_SIZE / 28)

typedef struct {
    VEC(row_head) rows;
    bool is_complete;
} known_page;

row_head row_head_of(const heap_row *row)
{
    row_head head = {(uint16_t)row->length};
    memcpy(head.bytes, row->data, MIN(row->length, CATALOG_ROW_HEAD));
    return head;
}

row_head row_head_written(const written_row *row, const row_head *old)
{
    size_t middle_end = row->prefix + row->middle.left, length = middle_end + row->suffix;
    if (!row->has_columns || length > PG_PAGE_SIZE || row->prefix + row->suffix > old->length)
        return (row_head){0};
    row_head head = {(uint16_t)length};
    for (size_t i = 0; i < MIN(length, CATALOG_ROW_HEAD); i++) {
        /* If the suffix starts beyond what was kept, the first columns are as they were: they never move. */
        size_t in_old = i < row->prefix ? i : i + old->length - length;
        bool is_new = i >= row->prefix && i < middle_end;
        head.bytes[i] =
            is_new ? row->middle.at[i - row->prefix] : old->bytes[in_old < CATALOG_ROW_HEAD ? in_old : i];
    }
    return head;
}

static known_page *page_at(catalog_pages *p, uint32_t node, uint32_t block)
{
    return ID_MAP_ENSURE(&p->pages, id_pair(node, block), known_page);
}

static row_head *row_at(known_page *page, size_t place)
{
    while (page->rows.count < place)
        VEC_PUSH(&page->rows, (row_head){0});
    return &page->rows.items[place - 1];
}

static void complete_page(known_page *known, const uint8_t *page)
{
    heap_row row;
    for (size_t place = 1; page && place <= MIN(heap_page_places(page), MOST_PLACES); place++)
        if (heap_page_row(page, place, &row) && row_at(known, place)->length == 0)
            *row_at(known, place) = row_head_of(&row);
    known->is_complete = true;
}

void catalog_pages_replace(catalog_pages *p, uint32_t node, uint32_t block, const uint8_t *page)
{
    known_page *known = page_at(p, node, block);
    known->rows.count = 0;
    complete_page(known, page);
}

void catalog_pages_complete(catalog_pages *p, uint32_t node, const buf *file)
{
    for (uint32_t block = 0; block < file->length / PG_PAGE_SIZE; block++) {
        known_page *known = page_at(p, node, block);
        if (!known->is_complete)
            complete_page(known, (const uint8_t *)file->data + (size_t)block * PG_PAGE_SIZE);
    }
}

void catalog_pages_put(catalog_pages *p, uint32_t node, row_address at, const row_head *row)
{
    if (at.place >= 1 && at.place <= MOST_PLACES)
        *row_at(page_at(p, node, at.block), at.place) = *row;
}

row_head catalog_pages_get(const catalog_pages *p, uint32_t node, row_address at)
{
    const known_page *page = id_map_find(&p->pages, id_pair(node, at.block));
    return page && at.place >= 1 && at.place <= page->rows.count ? page->rows.items[at.place - 1]
                                                                 : (row_head){0};
}

void catalog_pages_copy(const catalog_pages *from, catalog_pages *to)
{
    ID_MAP_EACH (slot, &from->pages) {
        const known_page *page = slot->value;
        known_page *copy = ID_MAP_ENSURE(&to->pages, slot->id, known_page);
        copy->is_complete = page->is_complete;
        VEC_EACH (row, &page->rows)
            VEC_PUSH(&copy->rows, *row);
    }
}

static void free_page(void *page)
{
    VEC_FREE(&((known_page *)page)->rows);
}

void catalog_pages_free(catalog_pages *p)
{
    id_map_free(&p->pages, free_page);
}
