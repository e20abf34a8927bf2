/*
 * The pages of relations' main forks that a stretch of WAL changed. Tablespaces are not told apart, which
 * can only name too many. Any number of threads may add to a map at once.
 */
#pragma once

#include "postgres/wal_record.h"

typedef struct page_map page_map;

page_map *page_map_new(void);
void page_map_free(page_map *map);

/* Adds the blocks from `64 * word` on whose bits are set. */
void page_map_add_bits(page_map *map, relation_id id, uint32_t word, uint64_t bits);
/*
 * Any page from this block on may have changed without a record that names it. Node 0 means a whole database.
 */
void page_map_cut(page_map *map, relation_id id, uint32_t block);

/* One thread's way of adding records, which spares it a lock for each. Start with all but `map` zeros. */
typedef struct {
    page_map *map;
    size_t count;
    block_reference pending[2048];
} page_map_batch;

/*
 * The visitor must keep WAL_RECORD_KEEP_BLOCKS. ERR_INVALID if WAL cannot tell what changed after this
 * record.
 */
MUST_USE err *page_map_add_record(page_map_batch *batch, const wal_record *record);
void page_map_flush(page_map_batch *batch);

typedef struct {
    const uint64_t *words;
    size_t word_count;
    uint64_t untracked_from; /* a block; UINT64_MAX if all its changes are named */
} relation_changes;

/* Once nothing more is added. */
relation_changes page_map_find(const page_map *map, uint32_t database, uint32_t node);

static inline bool relation_changes_name(const relation_changes *changes, uint64_t block)
{
    return block / 64 < changes->word_count && (changes->words[block / 64] >> block % 64 & 1);
}
