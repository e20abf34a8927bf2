/* The stored pages of one part that a reader takes: those that no newer member replaces or has cut off. */
#pragma once

#include "backup/chain/walk.h"

typedef struct {
    const chain_part *part; /* borrowed */
    bool *chosen;           /* one per stored page */
} page_choice;

page_choice page_choice_new(const chain_part *part);
/* Chooses the pages that `file` takes from this layer, which is of the choice's part. */
void page_choice_add(page_choice *choice, const chain_file *file, size_t layer);
void page_choice_free(page_choice *choice);

/* Steps through the frame's extents that have any chosen page. Start with `*extent` all zeros. */
bool page_choice_next_extent(const page_choice *choice, size_t frame, index_extent *extent);
/* Likewise through an extent's chosen pages, by runs that are consecutive in their file. */
bool page_choice_next_run(const page_choice *choice, const index_extent *extent, index_extent *run);

static inline uint64_t run_first_page(const index_extent *run)
{
    return index_entry_block(run->entry, run->slot);
}
