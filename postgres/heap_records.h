/* The WAL records that insert, update and delete rows. */
#pragma once

#include "postgres/wal_record.h"

typedef struct {
    uint32_t block, place; /* places count from 1 */
} row_address;

typedef enum {
    HEAP_INSERTS,
    HEAP_UPDATES,
    HEAP_DELETES,
    HEAP_MOVES_AWAY, /* the half of an UPDATE that takes the row out of its partition */
    HEAP_WITHDRAWS,  /* an INSERT ... ON CONFLICT takes its own row back */
} heap_action;

typedef struct {
    heap_action action;
    relation_id relation;
    row_address old;  /* unless it inserts */
    size_t new_count; /* of the rows that it writes */

    /* For `heap_change_next_row`. */
    uint32_t new_block, last_place;
    bool is_batch, has_prefix, has_suffix;
    wire places, rows;
} heap_change;

/* False for any other record. */
bool heap_change_parse(const wal_record *record, const record_contents *contents, heap_change *out);

/* A row that a record writes. Its columns are the old row's first bytes, `middle`, and its last bytes. */
typedef struct {
    row_address at;
    bool has_columns; /* otherwise they are in the record's image of the page */
    size_t prefix, suffix;
    wire middle;
} written_row;

/* Call it `new_count` times. */
written_row heap_change_next_row(heap_change *change);

/* Whether the record can be about a table's pages, rather than an index's. */
bool wal_record_may_touch_heap(const wal_record *record);
