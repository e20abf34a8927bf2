#include "postgres/heap_rows.h"

#include <string.h>

#include "base/wire.h"
#include "postgres/page.h"

#define MAP_HEADER 8
#define PAGE_HEADER 24
#define PAGE_LOWER_AT 12
#define PAGE_SPECIAL_AT 16
#define ITEM_SIZE 4
#define ITEM_NORMAL 1

#define TUPLE_DELETER_AT 4
#define TUPLE_COLUMNS_AT 18
#define TUPLE_FLAGS_AT 20
#define TUPLE_DATA_OFFSET_AT 22
#define TUPLE_HEADER 23
#define COLUMN_COUNT_MASK 0x07FF
#define HAS_NULLS 0x0001
#define XMAX_IS_LOCK 0x0080
#define XMIN_COMMITTED 0x0100
#define XMIN_ABORTED 0x0200 /* both together mean frozen */
#define XMAX_COMMITTED 0x0400
#define XMAX_ABORTED 0x0800
#define XMAX_IS_MULTI 0x1000

/* Zeros follow the last entry, and a checksum follows those. */
bool catalog_map_next(const buf *map, size_t *cursor, uint32_t *oid, uint32_t *file_number)
{
    size_t at = MAP_HEADER + 8 * (*cursor)++;
    if (at + 8 > map->length)
        return false;
    *oid = load_u32(map->data + at);
    *file_number = load_u32(map->data + at + 4);
    return *oid != 0;
}

uint32_t shared_catalog_file_number(const buf *map, uint32_t oid)
{
    uint32_t listed = 0, file_number = 0;
    for (size_t cursor = 0; catalog_map_next(map, &cursor, &listed, &file_number);)
        if (listed == oid)
            return file_number;
    return oid;
}

bool heap_row_is_null(const heap_row *row, size_t column)
{
    return column >= row->column_count ||
           (row->null_bitmap && !(row->null_bitmap[column / 8] >> column % 8 & 1));
}

static uint32_t inserter_of(const uint8_t *tuple, uint16_t flags)
{
    return flags & XMIN_COMMITTED ? XID_COMMITTED : flags & XMIN_ABORTED ? XID_NONE : load_u32(tuple);
}

/* Which member of a multixact changed the row is not in the page, so the row counts as still there. */
static uint32_t deleter_of(const uint8_t *tuple, uint16_t flags)
{
    if (flags & (XMAX_IS_LOCK | XMAX_ABORTED | XMAX_IS_MULTI))
        return XID_NONE;
    return flags & XMAX_COMMITTED ? XID_COMMITTED : load_u32(tuple + TUPLE_DELETER_AT);
}

static bool read_row(const uint8_t *page, uint32_t item, heap_row *row)
{
    size_t start = item & 0x7FFF, length = item >> 17;
    if ((item >> 15 & 3) != ITEM_NORMAL || length < TUPLE_HEADER || start + length > PG_PAGE_SIZE)
        return false;
    const uint8_t *tuple = page + start;
    uint16_t flags = load_u16(tuple + TUPLE_FLAGS_AT);
    size_t columns = load_u16(tuple + TUPLE_COLUMNS_AT) & COLUMN_COUNT_MASK;
    size_t header = tuple[TUPLE_DATA_OFFSET_AT];
    if (header > length || header < TUPLE_HEADER + (flags & HAS_NULLS ? divide_up(columns, 8) : 0))
        return false;
    *row = (heap_row){tuple + header,
                      length - header,
                      columns,
                      flags & HAS_NULLS ? tuple + TUPLE_HEADER : NULL,
                      inserter_of(tuple, flags),
                      deleter_of(tuple, flags)};
    return true;
}

size_t heap_page_places(const uint8_t *page)
{
    size_t items_end = CLAMP(load_u16(page + PAGE_LOWER_AT), PAGE_HEADER, PG_PAGE_SIZE);
    return load_u16(page + PAGE_SPECIAL_AT) == PG_PAGE_SIZE ? (items_end - PAGE_HEADER) / ITEM_SIZE : 0;
}

bool heap_page_row(const uint8_t *page, size_t place, heap_row *row)
{
    return place >= 1 && place <= heap_page_places(page) &&
           read_row(page, load_u32(page + PAGE_HEADER + (place - 1) * ITEM_SIZE), row);
}

bool heap_next_row(const buf *pages, size_t *cursor, heap_row *row)
{
    for (size_t start = *cursor - *cursor % PG_PAGE_SIZE; start + PG_PAGE_SIZE <= pages->length;
         start += PG_PAGE_SIZE) {
        const uint8_t *page = (const uint8_t *)pages->data + start;
        size_t items_end = start + MIN(load_u16(page + PAGE_LOWER_AT), PG_PAGE_SIZE);
        for (*cursor = MAX(*cursor, start + PAGE_HEADER); *cursor + ITEM_SIZE <= items_end;) {
            uint32_t item = load_u32(pages->data + *cursor);
            *cursor += ITEM_SIZE;
            if (read_row(page, item, row) && row->inserter != XID_NONE && row->deleter != XID_COMMITTED)
                return true;
        }
    }
    return false;
}
