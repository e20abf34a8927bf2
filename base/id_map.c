#include "base/id_map.h"

#include <string.h>

#include "base/hash.h"
#include "base/mem.h"

#define FIRST_CAPACITY 16

static size_t home_of(const id_map *map, uint64_t id)
{
    return hash64(&id, sizeof id, 0) & (map->capacity - 1);
}

/* The slot that holds the id, or else the free one where it belongs. */
static size_t place_of(const id_map *map, uint64_t id)
{
    size_t place = home_of(map, id);
    while (map->slots[place].value && map->slots[place].id != id)
        place = (place + 1) & (map->capacity - 1);
    return place;
}

void *id_map_find(const id_map *map, uint64_t id)
{
    return map->count > 0 ? map->slots[place_of(map, id)].value : NULL;
}

static void grow(id_map *map)
{
    id_map larger = {.count = map->count, .capacity = MAX(2 * map->capacity, FIRST_CAPACITY)};
    larger.slots = mem_zeroed(larger.capacity, sizeof *larger.slots);
    ID_MAP_EACH (slot, map)
        larger.slots[place_of(&larger, slot->id)] = *slot;
    free(map->slots);
    *map = larger;
}

void *id_map_ensure(id_map *map, uint64_t id, size_t size)
{
    if (2 * map->count >= map->capacity)
        grow(map);
    struct id_map_slot *slot = &map->slots[place_of(map, id)];
    if (!slot->value) {
        *slot = (struct id_map_slot){id, mem_zeroed(1, size)};
        map->count++;
    }
    return slot->value;
}

void id_map_remove(id_map *map, uint64_t id)
{
    if (!id_map_find(map, id))
        return;
    size_t mask = map->capacity - 1, hole = place_of(map, id);
    free(map->slots[hole].value);
    /* A search stops at a free slot, so the entries that had to pass this one move up. */
    for (size_t next = (hole + 1) & mask; map->slots[next].value; next = (next + 1) & mask) {
        if (((next - home_of(map, map->slots[next].id)) & mask) >= ((next - hole) & mask)) {
            map->slots[hole] = map->slots[next];
            hole = next;
        }
    }
    map->slots[hole].value = NULL;
    map->count--;
}

void id_map_copy(const id_map *from, id_map *to, size_t size)
{
    ID_MAP_EACH (slot, from)
        memcpy(id_map_ensure(to, slot->id, size), slot->value, size);
}

void id_map_free(id_map *map, void (*release)(void *value))
{
    ID_MAP_EACH (slot, map) {
        if (release)
            release(slot->value);
        free(slot->value);
    }
    free(map->slots);
    *map = (id_map){0};
}
