#include "backup/chain/page_choice.h"

page_choice page_choice_new(const chain_part *part)
{
    return (page_choice){part, mem_zeroed(part->index.hashes.count + 1, sizeof(bool))};
}

void page_choice_add(page_choice *choice, const chain_file *file, size_t layer)
{
    const index_entry *entry = file->layers.items[layer].entry;
    size_t pages = divide_up(file->entry->size, HASHED_PAGE);
    for (size_t slot = 0, stored = index_entry_pages(entry); slot < stored; slot++) {
        size_t page = index_entry_block(entry, slot);
        choice->chosen[entry->first_hash + slot] = page < pages && file->origins[page].layer == layer;
    }
}

void page_choice_free(page_choice *choice)
{
    free(choice->chosen);
    choice->chosen = NULL;
}

bool page_choice_next_run(const page_choice *choice, const index_extent *extent, index_extent *run)
{
    const index_entry *entry = extent->entry;
    const bool *chosen = &choice->chosen[entry->first_hash];
    size_t end = extent->slot + divide_up(extent->length, HASHED_PAGE);
    size_t first = run->entry ? run->slot + divide_up(run->length, HASHED_PAGE) : extent->slot;
    while (first < end && !chosen[first])
        first++;
    if (first == end)
        return false;
    size_t last = first;
    while (last + 1 < end && chosen[last + 1] &&
           index_entry_block(entry, last + 1) == index_entry_block(entry, last) + 1)
        last++;
    size_t skipped = (first - extent->slot) * HASHED_PAGE;
    *run = (index_extent){entry, first, extent->at + skipped,
                          MIN((last + 1 - first) * HASHED_PAGE, extent->length - skipped)};
    return true;
}

bool page_choice_next_extent(const page_choice *choice, size_t frame, index_extent *extent)
{
    while (index_next_extent(&choice->part->index, frame, extent))
        if (page_choice_next_run(choice, extent, &(index_extent){0}))
            return true;
    return false;
}
