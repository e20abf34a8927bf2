/*
 * Lists the files that a chain restores to, and says which member holds each of their pages.
 *
 * The newest member decides which files exist and how long they are. Each page comes from the newest member
 * that stores it. All members list their data files in path order, so the walk advances through them side by
 * side, and keeps only a few part indexes of each in memory.
 */
#pragma once

#include "backup/chain/chain.h"

/* What one member holds of a file. */
typedef struct {
    chain_part *part;
    const index_entry *entry;
} chain_layer;

typedef struct {
    uint32_t layer;
    uint32_t slot; /* among the pages that the layer's entry stores */
} page_origin;

typedef struct {
    const index_entry *entry; /* the newest member's */
    const index_part *listed_in;
    VEC(chain_layer) layers; /* newest first; only those that supply a page */
    page_origin *origins;    /* one per page */
} chain_file;

static inline uint64_t chain_file_hash(const chain_file *file, size_t page)
{
    const chain_layer *layer = &file->layers.items[file->origins[page].layer];
    return layer->part->index.hashes.items[layer->entry->first_hash + file->origins[page].slot];
}

/* Says what a member holds of a file. It leaves `found->entry` NULL if that is nothing. */
typedef err *(*layer_finder)(void *context, size_t member, const char *path, chain_layer *found);
/* Finds the member of each page, starting from the newest member's `layer`. `file` is zeros, or is reused. */
MUST_USE err *chain_file_resolve(chain_file *file, chain_layer layer, const chain *members, layer_finder find,
                                 void *context);
void chain_file_free(chain_file *file);

typedef struct chain_walk chain_walk;

/* `leave` is called for each part that has an attachment, once no further file can come from that part. */
typedef struct {
    err *(*leave)(void *context, chain_part *part);
    void *context;
} part_listener;

/* Starts loading indexes, as tasks of `group`. `listener` may be NULL. */
chain_walk *chain_walk_new(const chain *members, task_group *group, const part_listener *listener);
/* `*file` is valid until the next call, and NULL after the last file, when every part has been left. */
MUST_USE err *chain_walk_next(chain_walk *walk, const chain_file **file);
/* Leaves the remaining parts, ignoring the listener's errors. Call it before the group ends. Accepts NULL. */
void chain_walk_free(chain_walk *walk);
