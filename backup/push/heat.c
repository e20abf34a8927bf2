#include "backup/push/heat.h"

#include <string.h>

#include "base/hash.h"

/* The table is thinned to MOST_HOT_RANGES whenever it is half full. */
#define SLOTS (4 * (size_t)MOST_HOT_RANGES)
/* If more of what was read was cached, the cache says nothing. */
#define TELLING_CACHE_PERCENT 90

typedef struct {
    uint64_t file; /* the hash of its path; 0 in a free slot */
    uint32_t range;
    uint8_t pages[HEAT_KINDS];
} sample;

typedef struct {
    sample counts;
    unsigned score;
    hot_range named; /* has no path until its file is named */
} ranked_range;
typedef VEC(ranked_range) ranking;

struct heat_table {
    pthread_mutex_t lock; /* guards the next two lines */
    sample *slots;        /* open addressing; NULL before the first count and after the last */
    uint64_t used, bytes_seen, bytes_cached;
    ranking hottest; /* after the last count, sorted by file */
};

heat_table *heat_table_new(void)
{
    heat_table *t = NEW(heat_table);
    pthread_mutex_init(&t->lock, NULL);
    return t;
}

static uint64_t file_of(const char *path)
{
    return hash64(path, strlen(path), 0) | 1;
}

static sample *slot_for(heat_table *t, uint64_t file, uint32_t range)
{
    if (!t->slots)
        t->slots = mem_zeroed(SLOTS, sizeof(sample));
    size_t at = hash64(&range, sizeof range, file) % SLOTS;
    while (t->slots[at].file && (t->slots[at].file != file || t->slots[at].range != range))
        at = (at + 1) % SLOTS;
    t->used += !t->slots[at].file;
    t->slots[at].file = file;
    t->slots[at].range = range;
    return &t->slots[at];
}

static int compare_places(const void *a, const void *b)
{
    const sample *left = &((const ranked_range *)a)->counts, *right = &((const ranked_range *)b)->counts;
    return left->file != right->file ? COMPARE(left->file, right->file) : COMPARE(left->range, right->range);
}

/* Equally hot ranges stay in their files' order, so that a fill can fetch them together. */
static int compare_heat(const void *a, const void *b)
{
    unsigned left = ((const ranked_range *)a)->score, right = ((const ranked_range *)b)->score;
    return left != right ? COMPARE(right, left) : compare_places(a, b);
}

/* Moves the hottest ranges to `t->hottest`, and empties the table. */
static void rank(heat_table *t)
{
    bool cache_tells = t->bytes_cached * 100 < t->bytes_seen * TELLING_CACHE_PERCENT;
    for (const sample *s = t->slots; s && s < t->slots + SLOTS; s++)
        if (s->file)
            VEC_PUSH(&t->hottest,
                     (ranked_range){*s, 4U * s->pages[HEAT_BUFFERED] + 2U * s->pages[HEAT_CHANGED] +
                                            (cache_tells ? s->pages[HEAT_CACHED] : 0)});
    VEC_SORT(&t->hottest, compare_heat);
    t->hottest.count = MIN(t->hottest.count, MOST_HOT_RANGES);
    free(t->slots);
    t->slots = NULL;
    t->used = 0;
}

static void thin_out(heat_table *t)
{
    rank(t);
    VEC_EACH (kept, &t->hottest)
        *slot_for(t, kept->counts.file, kept->counts.range) = kept->counts;
    VEC_FREE(&t->hottest);
}

void heat_add(heat_table *t, heat_kind kind, const char *path, uint64_t page, unsigned pages)
{
    uint64_t file = file_of(path);
    pthread_mutex_lock(&t->lock);
    if (t->used == SLOTS / 2)
        thin_out(t);
    uint8_t *count = &slot_for(t, file, (uint32_t)(page / HOT_RANGE_PAGES))->pages[kind];
    /* An incremental or a resumed backup reads some pages twice. */
    *count = (uint8_t)MIN(kind == HEAT_CACHED ? MAX(*count, pages) : *count + pages, HOT_RANGE_PAGES);
    pthread_mutex_unlock(&t->lock);
}

void heat_see_cache(heat_table *t, const char *path, uint64_t offset, size_t length, size_t cached)
{
    pthread_mutex_lock(&t->lock);
    t->bytes_seen += length;
    t->bytes_cached += cached;
    pthread_mutex_unlock(&t->lock);
    if (cached > 0)
        heat_add(t, HEAT_CACHED, path, offset / HASHED_PAGE, (unsigned)divide_up(cached, HASHED_PAGE));
}

static size_t first_range_of(const ranking *ranges, uint64_t file)
{
    size_t low = 0, high = ranges->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (ranges->items[middle].counts.file < file)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void heat_name_file(heat_table *t, const char *path, uint64_t size)
{
    if (t->slots) {
        rank(t);
        VEC_SORT(&t->hottest, compare_places);
    }
    uint64_t file = file_of(path), pages = size / HASHED_PAGE;
    for (size_t at = first_range_of(&t->hottest, file);
         at < t->hottest.count && t->hottest.items[at].counts.file == file; at++) {
        ranked_range *range = &t->hottest.items[at];
        uint64_t first = (uint64_t)range->counts.range * HOT_RANGE_PAGES;
        if (range->score > 0 && first < pages && !range->named.path)
            range->named =
                (hot_range){str_copy(path), (uint32_t)first, (uint32_t)MIN(pages - first, HOT_RANGE_PAGES)};
    }
}

void heat_take_ranges(heat_table *t, hot_ranges *out)
{
    VEC_SORT(&t->hottest, compare_heat);
    VEC_EACH (range, &t->hottest)
        if (range->named.path)
            VEC_PUSH(out, range->named);
    VEC_FREE(&t->hottest);
}

void heat_table_free(heat_table *t)
{
    VEC_EACH (range, &t->hottest)
        free(range->named.path);
    VEC_FREE(&t->hottest);
    free(t->slots);
    free(t);
}
