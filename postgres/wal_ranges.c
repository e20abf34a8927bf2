#include "postgres/wal_ranges.h"

#include <string.h>

bool wal_ranges_equal(const wal_ranges *a, const wal_ranges *b)
{
    bool same = a->count == b->count;
    for (size_t i = 0; same && i < a->count; i++)
        same = a->items[i].timeline == b->items[i].timeline && a->items[i].begin == b->items[i].begin &&
               a->items[i].end == b->items[i].end;
    return same;
}

void wal_ranges_free(wal_ranges *set)
{
    VEC_FREE(set);
}

/* The place of the first range that does not end before `position`. */
static size_t place_of(const wal_ranges *set, timeline_id timeline, lsn position)
{
    size_t low = 0, high = set->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        const wal_range *range = &set->items[middle];
        if (range->timeline < timeline || (range->timeline == timeline && range->end < position))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void insert(wal_ranges *set, size_t place, wal_range range)
{
    if (range.begin >= range.end)
        return;
    VEC_PUSH(set, range);
    memmove(set->items + place + 1, set->items + place, (set->count - 1 - place) * sizeof range);
    set->items[place] = range;
}

/* Takes out the ranges that touch `*range`, widens it to cover them, and returns where they were. */
static size_t absorb(wal_ranges *set, wal_range *range)
{
    size_t first = place_of(set, range->timeline, range->begin), next = first;
    for (; next < set->count && set->items[next].timeline == range->timeline &&
           set->items[next].begin <= range->end;
         next++) {
        range->begin = MIN(range->begin, set->items[next].begin);
        range->end = MAX(range->end, set->items[next].end);
    }
    if (next > first)
        memmove(set->items + first, set->items + next, (set->count - next) * sizeof *range);
    set->count -= next - first;
    return first;
}

void wal_ranges_add(wal_ranges *set, wal_range range)
{
    if (range.begin >= range.end)
        return;
    size_t place = absorb(set, &range);
    insert(set, place, range);
}

void wal_ranges_remove(wal_ranges *set, wal_range range)
{
    if (range.begin >= range.end)
        return;
    wal_range around = range;
    size_t place = absorb(set, &around);
    insert(set, place, (wal_range){range.timeline, range.end, around.end});
    insert(set, place, (wal_range){range.timeline, around.begin, range.begin});
}

void wal_ranges_remove_all(wal_ranges *set, const wal_ranges *others)
{
    VEC_EACH (other, others)
        wal_ranges_remove(set, *other);
}

bool wal_ranges_hold(const wal_ranges *set, timeline_id timeline, lsn position)
{
    size_t place = place_of(set, timeline, position + 1);
    return place < set->count && set->items[place].timeline == timeline &&
           set->items[place].begin <= position;
}
