#include "base/sorted_paths.h"

#include <string.h>

size_t sorted_paths_seek(const void *items, size_t count, size_t item_size, size_t path_offset,
                         const char *path)
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const char *const *member = (const void *)((const char *)items + middle * item_size + path_offset);
        if (strcmp(*member, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
