/* A hash table from 64-bit numbers to values of one size, which it holds itself. */
#pragma once

#include "base/common.h"

/* All zeros is empty. */
typedef struct {
    struct id_map_slot {
        uint64_t id;
        void *value; /* NULL in a free slot */
    } * slots;
    size_t count, capacity;
} id_map;

static inline uint64_t id_pair(uint32_t high, uint32_t low)
{
    return (uint64_t)high << 32 | low;
}

/* NULL if it is absent. A value stays at its address until it is removed. */
void *id_map_find(const id_map *map, uint64_t id);
/* Finds the value, or adds one that is all zeros. */
void *id_map_ensure(id_map *map, uint64_t id, size_t size) __attribute__((returns_nonnull));
#define ID_MAP_ENSURE(map, id, type) ((type *)id_map_ensure(map, id, sizeof(type)))
/* Frees the value, if there is one, but nothing that the value points to. */
void id_map_remove(id_map *map, uint64_t id);
/* Adds a copy of each value of `from`. */
void id_map_copy(const id_map *from, id_map *to, size_t size);
/* `release` frees what a value points to, and may be NULL. */
void id_map_free(id_map *map, void (*release)(void *value));

/* In no useful order. The map must not gain or lose an entry meanwhile. */
#define ID_MAP_EACH(slot, map)                                                                               \
    for (const struct id_map_slot *slot = (map)->slots; slot && slot < (map)->slots + (map)->capacity;       \
         slot++)                                                                                             \
        if (slot->value)
