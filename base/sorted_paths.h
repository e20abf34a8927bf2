/* Searching an array of structs that is sorted by their `path`. */
#pragma once

#include <stddef.h>

size_t sorted_paths_seek(const void *items, size_t count, size_t item_size, size_t path_offset,
                         const char *path);

/* The index of the first item of the VEC whose path is not before this one; its count if there is none. */
#define VEC_SEEK_PATH(vec, wanted)                                                                           \
    sorted_paths_seek((vec)->items, (vec)->count, sizeof *(vec)->items,                                      \
                      offsetof(__typeof__(*(vec)->items), path), wanted)
