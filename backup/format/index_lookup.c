/* Finding pages in a part's index. */
#include "backup/format/index.h"

static uint64_t entry_end(const index_entry *entry)
{
    return entry->offset + index_entry_stored_bytes(entry);
}

static size_t first_entry_ending_after(const part_index *index, uint64_t offset)
{
    size_t low = 0, high = index->entries.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (entry_end(&index->entries.items[middle]) <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool index_next_extent(const part_index *index, size_t frame, index_extent *extent)
{
    uint64_t begin = index->frames.items[frame].offset, end = begin + index->frames.items[frame].size;
    size_t i = extent->entry ? (size_t)(extent->entry - index->entries.items) + 1
                             : first_entry_ending_after(index, begin);
    for (; i < index->entries.count && index->entries.items[i].offset < end; i++) {
        const index_entry *entry = &index->entries.items[i];
        uint64_t from = MAX(begin, entry->offset), to = MIN(end, entry_end(entry));
        if (to > from) {
            *extent = (index_extent){entry, (from - entry->offset) / HASHED_PAGE, from - begin, to - from};
            return true;
        }
    }
    return false;
}

bool part_index_has_size(const part_index *index, uint64_t stored_size)
{
    const index_frame *last = index->frames.count ? VEC_LAST(&index->frames) : NULL;
    uint64_t size = last ? last->stored_offset + last->stored_size : 0;
    return last && stored_size == (index->is_encrypted ? cipher_stored_size(&index->cipher, size) : size);
}

size_t index_find_frame(const part_index *index, uint64_t offset)
{
    size_t low = 0, high = index->frames.count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (index->frames.items[middle].offset <= offset)
            low = middle;
        else
            high = middle;
    }
    return low;
}
