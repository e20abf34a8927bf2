#include "backup/chain/walk.h"

#include <string.h>

#include "backup/format/layout.h"

/*
 * For the newest and the full member. Those in between are small and can be many, so they load only one
 * ahead.
 */
#define MOST_PARTS_AHEAD 4
#define LOADERS 16
#define UNCLAIMED UINT32_MAX

typedef struct {
    const chain_member *member;
    size_t part_count, depth; /* the parts that it can use, and how many it keeps open */
    size_t current, opened;
    chain_part *ring[MOST_PARTS_AHEAD + 1];
    bool ready; /* the current part's index is there */
    size_t next_entry;
} cursor;

struct chain_walk {
    task_group *group;
    part_listener listener;
    pool *loaders; /* with connections of their own, so that an index never queues behind data */
    cursor *cursors;
    const chain *members;
    chain_file file;
};

static chain_part *current_part(const cursor *c)
{
    return c->ring[c->current % COUNT_OF(c->ring)];
}

static void open_ahead(chain_walk *walk, cursor *c)
{
    for (; c->opened < MIN(c->part_count, c->current + c->depth); c->opened++)
        c->ring[c->opened % COUNT_OF(c->ring)] =
            chain_part_open(c->member, c->opened, c != walk->cursors, walk->loaders, walk->group);
}

chain_walk *chain_walk_new(const chain *members, task_group *group, const part_listener *listener)
{
    chain_walk *walk = NEW(chain_walk);
    *walk = (chain_walk){group, listener ? *listener : (part_listener){0}, pool_new(LOADERS, 0),
                         mem_zeroed(members->count, sizeof(cursor)), members};
    for (size_t i = 0; i < members->count; i++) {
        cursor *c = &walk->cursors[i];
        c->member = &members->items[i];
        c->depth = i == 0 || i == members->count - 1 ? COUNT_OF(c->ring) : 2;
        VEC_EACH (part, &c->member->index.parts)
            c->part_count += i == 0 || part_holds_data(part->name);
        open_ahead(walk, c);
    }
    return walk;
}

static err *leave_part(chain_walk *walk, cursor *c)
{
    chain_part *part = current_part(c);
    bool attached = c->ready && part->attachment && walk->listener.leave;
    c->current++;
    c->ready = false;
    c->next_entry = 0;
    open_ahead(walk, c);
    err *e = attached ? walk->listener.leave(walk->listener.context, part) : NULL;
    chain_part_release(part);
    return e;
}

static err *await_part(cursor *c)
{
    if (c->ready)
        return NULL;
    TRY(chain_part_wait(current_part(c)));
    c->ready = true;
    return NULL;
}

/* Leaves `found->entry` NULL if the member holds nothing of the file. Paths must come in order. */
static err *seek(void *context, size_t member, const char *path, chain_layer *found)
{
    chain_walk *walk = context;
    cursor *c = &walk->cursors[member];
    *found = (chain_layer){0};
    while (c->current + 1 < c->part_count &&
           strcmp(c->member->index.parts.items[c->current + 1].first_path, path) <= 0)
        TRY(leave_part(walk, c));
    if (c->current == c->part_count)
        return NULL;
    TRY(await_part(c));
    const part_index *index = &current_part(c)->index;
    int order = 1;
    while (c->next_entry < index->entries.count &&
           (order = strcmp(index->entries.items[c->next_entry].path, path)) < 0)
        c->next_entry++;
    if (order == 0)
        *found = (chain_layer){current_part(c), &index->entries.items[c->next_entry]};
    return NULL;
}

/* Assigns to the layer its pages below `usable` bytes that no newer layer has, and returns how many. */
static size_t claim_pages(chain_file *file, chain_layer layer, uint64_t usable)
{
    uint64_t size = file->entry->size;
    size_t limit =
        usable == size && layer.entry->size == size ? divide_up(size, HASHED_PAGE) : usable / HASHED_PAGE;
    size_t claimed = 0;
    for (size_t slot = 0, stored = index_entry_pages(layer.entry); slot < stored; slot++) {
        size_t page = index_entry_block(layer.entry, slot);
        if (page < limit && file->origins[page].layer == UNCLAIMED) {
            file->origins[page] = (page_origin){(uint32_t)file->layers.count, (uint32_t)slot};
            claimed++;
        }
    }
    if (claimed > 0)
        VEC_PUSH(&file->layers, layer);
    return claimed;
}

err *chain_file_resolve(chain_file *file, chain_layer layer, const chain *members, layer_finder find,
                        void *context)
{
    file->entry = layer.entry;
    file->listed_in = layer.part->summary;
    file->layers.count = 0;
    size_t missing = divide_up(file->entry->size, HASHED_PAGE);
    file->origins = memset(mem_resize(file->origins, (missing + 1) * sizeof(page_origin)), 0xFF,
                           missing * sizeof(page_origin));
    /*
     * If a member truncated the file, older pages beyond that length are stale, even if it grew again later.
     */
    uint64_t usable = file->entry->size;
    for (size_t member = 1; missing > 0; member++) {
        if (layer.entry) {
            usable = MIN(usable, layer.entry->size);
            missing -= claim_pages(file, layer, usable);
        }
        if (missing == 0)
            break;
        if (member == members->count || (layer.entry && layer.entry->kind == ENTRY_WHOLE))
            return err_new(ERR_CORRUPT, "no backup in the chain of %s holds %zu of the pages of \"%s\"",
                           members->items[0].backup->name, missing, file->entry->path);
        TRY(find(context, member, file->entry->path, &layer));
    }
    return NULL;
}

void chain_file_free(chain_file *file)
{
    VEC_FREE(&file->layers);
    free(file->origins);
}

static err *leave_all(chain_walk *walk)
{
    for (cursor *c = walk->cursors + walk->members->count; c-- > walk->cursors;) {
        c->part_count = c->opened;
        while (c->current < c->part_count)
            TRY(leave_part(walk, c));
    }
    return NULL;
}

err *chain_walk_next(chain_walk *walk, const chain_file **file)
{
    *file = NULL;
    for (cursor *c = walk->cursors; c->current < c->part_count;) {
        TRY(await_part(c));
        chain_part *part = current_part(c);
        if (c->next_entry < part->index.entries.count) {
            chain_layer newest = {part, &part->index.entries.items[c->next_entry++]};
            TRY(chain_file_resolve(&walk->file, newest, walk->members, seek, walk));
            *file = &walk->file;
            return NULL;
        }
        TRY(leave_part(walk, c));
    }
    return leave_all(walk);
}

void chain_walk_free(chain_walk *walk)
{
    if (!walk)
        return;
    for (err *e; (e = leave_all(walk));)
        err_free(e);
    pool_free(walk->loaders);
    chain_file_free(&walk->file);
    free(walk->cursors);
    free(walk);
}
