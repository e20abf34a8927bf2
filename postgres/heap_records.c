#include "postgres/heap_records.h"

enum { XLOG = 0, HEAP2 = 9, HEAP = 10 };
enum { INSERT = 0x00, DELETE = 0x10, UPDATE = 0x20, HOT_UPDATE = 0x40, HEAP2_INSERT_BATCH = 0x50 };
enum { OPERATION = 0x70, STARTS_PAGE = 0x80 };
enum { DELETE_WITHDRAWS = 0x08, DELETE_MOVES = 0x10, UPDATE_PREFIX = 0x20, UPDATE_SUFFIX = 0x40 };
enum { OLD_PAGE_ID = 1 };
/* The WAL leaves out a row's header, but keeps the bitmap of nulls and the padding that follow it. */
#define ROW_HEADER 23

bool wal_record_may_touch_heap(const wal_record *record)
{
    return record->resource_manager == HEAP || record->resource_manager == HEAP2 ||
           record->resource_manager == XLOG;
}

/* Returns the record's flags. */
static uint64_t get_old_row(wire *in, heap_change *out)
{
    wire_take(in, 4);
    out->old = (row_address){out->new_block, (uint32_t)wire_get(in, 2)};
    wire_take(in, 1);
    return wire_get(in, 1);
}

static void get_places(wire *in, size_t count, heap_change *out)
{
    const uint8_t *places = wire_take(in, 2 * count);
    out->places = (wire){places, places ? 2 * count : 0};
}

static void get_update(wire *in, const record_contents *contents, heap_change *out)
{
    uint64_t flags = get_old_row(in, out);
    out->action = HEAP_UPDATES;
    out->has_prefix = flags & UPDATE_PREFIX;
    out->has_suffix = flags & UPDATE_SUFFIX;
    if (contents->count > 1 && contents->blocks[1].id == OLD_PAGE_ID)
        out->old.block = contents->blocks[1].at.block;
    wire_take(in, 4);
    get_places(in, out->new_count = 1, out);
}

bool heap_change_parse(const wal_record *record, const record_contents *contents, heap_change *out)
{
    if (contents->count == 0)
        return false;
    const block_contents *page = contents->blocks;
    unsigned operation = record->info & OPERATION;
    bool is_heap = record->resource_manager == HEAP;
    wire in = contents->main;
    *out = (heap_change){.relation = page->at.relation, .new_block = page->at.block, .rows = page->data};
    if (is_heap && operation == INSERT) {
        get_places(&in, out->new_count = 1, out);
    } else if (is_heap && operation == DELETE) {
        uint64_t flags = get_old_row(&in, out);
        out->action = flags & DELETE_WITHDRAWS ? HEAP_WITHDRAWS
                      : flags & DELETE_MOVES   ? HEAP_MOVES_AWAY
                                               : HEAP_DELETES;
    } else if (is_heap && (operation == UPDATE || operation == HOT_UPDATE)) {
        get_update(&in, contents, out);
    } else if (record->resource_manager == HEAP2 && operation == HEAP2_INSERT_BATCH) {
        wire_take(&in, 2);
        out->is_batch = true;
        out->new_count = wire_get(&in, 2);
        /* The rows of a new page take its first places, which the record does not list. */
        get_places(&in, record->info & STARTS_PAGE ? 0 : out->new_count, out);
    } else {
        return false;
    }
    return !in.failed;
}

written_row heap_change_next_row(heap_change *change)
{
    wire *in = &change->rows;
    change->last_place =
        change->places.left > 0 ? (uint32_t)wire_get(&change->places, 2) : change->last_place + 1;
    written_row row = {.at = {change->new_block, change->last_place}};
    size_t length = change->is_batch ? wire_get(in, 2) : 0;
    row.prefix = change->has_prefix ? wire_get(in, 2) : 0;
    row.suffix = change->has_suffix ? wire_get(in, 2) : 0;
    wire_take(in, 4);
    size_t header = wire_get(in, 1);
    length = change->is_batch ? length : in->left;
    row.middle = (wire){wire_take(in, length), length, in->failed || header < ROW_HEADER};
    row.has_columns = wire_take(&row.middle, header - ROW_HEADER) != NULL;
    /* In a batch each row starts at an even offset, and 7 bytes come before its `length`. */
    wire_take(in, change->is_batch && length % 2 == 0 && in->left > 0);
    return row;
}
