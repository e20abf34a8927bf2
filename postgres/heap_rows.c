#include "postgres/heap_rows.h"

#include <string.h>

#include "base/wire.h"
#include "postgres/page.h"

#define MAP_HEADER 8
#define PAGE_HEADER 24
#define PAGE_LOWER_AT 12
#define ITEM_SIZE 4
#define ITEM_NORMAL 1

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

uint32_t shared_catalog_file_number(const buf *map, uint32_t oid)
{
    for (size_t at = MAP_HEADER; at + 8 <= map->length; at += 8)
        if (load_u32(map->data + at) == oid)
            return load_u32(map->data + at + 4);
    return oid;
}

bool heap_row_is_null(const heap_row *row, size_t column)
{
    return column >= row->column_count ||
           (row->null_bitmap && !(row->null_bitmap[column / 8] >> column % 8 & 1));
}

static bool is_dead(uint16_t flags)
{
    return (flags & (XMAX_COMMITTED | XMAX_IS_LOCK)) == XMAX_COMMITTED ||
           (flags & (XMIN_COMMITTED | XMIN_ABORTED)) == XMIN_ABORTED;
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
    *row =
        (heap_row){tuple + header, length - header, columns, flags & HAS_NULLS ? tuple + TUPLE_HEADER : NULL};
    return !is_dead(flags);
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
            if (read_row(page, item, row))
                return true;
        }
    }
    return false;
}
