#include "postgres/page_map.h"

#include <pthread.h>

#include "postgres/data_files.h"

#define FIRST_CAPACITY 1024

typedef struct {
    bool used;
    uint32_t database, node;
    uint64_t *words;
    size_t word_count;
    uint64_t untracked_from;
} relation;

struct page_map {
    pthread_mutex_t lock;
    relation *table; /* open addressing, at most half full */
    size_t capacity, count;
};

page_map *page_map_new(void)
{
    page_map *map = NEW(page_map);
    *map =
        (page_map){PTHREAD_MUTEX_INITIALIZER, mem_zeroed(FIRST_CAPACITY, sizeof(relation)), FIRST_CAPACITY};
    return map;
}

void page_map_free(page_map *map)
{
    if (!map)
        return;
    for (size_t i = 0; i < map->capacity; i++)
        free(map->table[i].words);
    free(map->table);
    free(map);
}

static relation *place_of(const page_map *map, uint32_t database, uint32_t node)
{
    size_t at = (((uint64_t)database << 32 | node) * UINT64_C(0x9E3779B97F4A7C15)) >> 32;
    for (;; at++) {
        relation *r = &map->table[at & (map->capacity - 1)];
        if (!r->used || (r->database == database && r->node == node))
            return r;
    }
}

static void grow(page_map *map)
{
    AUTO_FREE relation *old = map->table;
    size_t old_capacity = map->capacity;
    map->capacity *= 2;
    map->table = mem_zeroed(map->capacity, sizeof(relation));
    for (size_t i = 0; i < old_capacity; i++)
        if (old[i].used)
            *place_of(map, old[i].database, old[i].node) = old[i];
}

static relation *enter(page_map *map, relation_id id)
{
    if (2 * map->count >= map->capacity)
        grow(map);
    relation *r = place_of(map, id.database, id.node);
    if (!r->used) {
        *r = (relation){true, id.database, id.node, .untracked_from = UINT64_MAX};
        map->count++;
    }
    return r;
}

static void set_bits(relation *r, size_t word, uint64_t bits)
{
    if (word >= r->word_count) {
        size_t count = word + 1 + word / 8;
        r->words = mem_resize(r->words, count * sizeof(uint64_t));
        memset(r->words + r->word_count, 0, (count - r->word_count) * sizeof(uint64_t));
        r->word_count = count;
    }
    r->words[word] |= bits;
}

void page_map_add_bits(page_map *map, relation_id id, uint32_t word, uint64_t bits)
{
    pthread_mutex_lock(&map->lock);
    set_bits(enter(map, id), word, bits);
    pthread_mutex_unlock(&map->lock);
}

void page_map_cut(page_map *map, relation_id id, uint32_t block)
{
    pthread_mutex_lock(&map->lock);
    relation *r = enter(map, id);
    r->untracked_from = MIN(r->untracked_from, block);
    pthread_mutex_unlock(&map->lock);
}

void page_map_flush(page_map_batch *batch)
{
    pthread_mutex_lock(&batch->map->lock);
    for (const block_reference *page = batch->pending; page < batch->pending + batch->count; page++)
        set_bits(enter(batch->map, page->relation), page->block / 64, UINT64_C(1) << page->block % 64);
    pthread_mutex_unlock(&batch->map->lock);
    batch->count = 0;
}

static bool repeats_last(const page_map_batch *batch, const block_reference *page)
{
    return batch->count > 0 && memcmp(&batch->pending[batch->count - 1], page, sizeof *page) == 0;
}

/*
 * Drops need no entry: a file that is in both backups all the same was created again, and that has a record
 * of its own.
 */
static err *add_other_record(page_map *map, const wal_record *record)
{
    relation_id id = {0};
    uint32_t block = 0;
    if (wal_record_creates_main_fork(record, &id) || wal_record_truncates(record, &id, &block) ||
        wal_record_creates_database(record, &id.database))
        page_map_cut(map, id, block);
    else if (wal_record_turns_minimal(record))
        return err_new(ERR_INVALID, "the server ran with wal_level = minimal from %s on",
                       format_lsn(record->start).text);
    return NULL;
}

err *page_map_add_record(page_map_batch *batch, const wal_record *record)
{
    block_reference pages[WAL_RECORD_MAX_BLOCKS];
    size_t count = 0;
    if (!wal_record_blocks(record, pages, &count))
        return err_new(ERR_INVALID, "the WAL record at %s has an unknown layout",
                       format_lsn(record->start).text);
    if (batch->count + count > COUNT_OF(batch->pending))
        page_map_flush(batch);
    for (const block_reference *page = pages; page < pages + count; page++)
        if (page->fork == FORK_MAIN && !repeats_last(batch, page))
            batch->pending[batch->count++] = *page;
    return count == 0 ? add_other_record(batch->map, record) : NULL;
}

relation_changes page_map_find(const page_map *map, uint32_t database, uint32_t node)
{
    const relation *r = place_of(map, database, node);
    uint64_t untracked_from = place_of(map, database, 0)->used ? 0 : r->used ? r->untracked_from : UINT64_MAX;
    return (relation_changes){r->words, r->word_count, untracked_from};
}
