#include "backup/chain/file_finder.h"

#include <string.h>

#include "backup/format/layout.h"

#define LOADERS 16

typedef struct {
    const index_part *summary;
    chain_part *part; /* NULL while it is on its way */
    uint64_t used_at;
} slot;

struct file_finder {
    const chain *members;
    size_t memory;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    VEC(slot) slots;
    uint64_t clock;
};

file_finder *file_finder_new(const chain *members, size_t memory)
{
    file_finder *finder = NEW(file_finder);
    *finder = (file_finder){members, memory, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    return finder;
}

static slot *slot_of(file_finder *finder, const index_part *summary)
{
    VEC_EACH (s, &finder->slots)
        if (s->summary == summary)
            return s;
    return NULL;
}

static void drop(file_finder *finder, slot *s)
{
    if (s->part)
        chain_part_release(s->part);
    *s = finder->slots.items[--finder->slots.count];
}

/* An index that is in use would stay in memory anyway. */
static void shrink(file_finder *finder)
{
    for (;;) {
        slot *oldest = NULL;
        uint64_t memory = 0;
        VEC_EACH (s, &finder->slots) {
            memory += 2 * s->summary->seal.size;
            if (s->part && s->part->holders == 1 && (!oldest || s->used_at < oldest->used_at))
                oldest = s;
        }
        if (!oldest || memory <= finder->memory)
            return;
        drop(finder, oldest);
    }
}

/* Loads it on this thread, unless it is there or on its way. */
static err *hold_part(file_finder *finder, const chain_member *member, size_t number, chain_part **out)
{
    const index_part *summary = &member->index.parts.items[number];
    slot *s = NULL;
    pthread_mutex_lock(&finder->lock);
    while ((s = slot_of(finder, summary)) && !s->part)
        pthread_cond_wait(&finder->changed, &finder->lock);
    if (s) {
        s->used_at = ++finder->clock;
        *out = chain_part_hold(s->part);
        pthread_mutex_unlock(&finder->lock);
        return NULL;
    }
    VEC_PUSH(&finder->slots, (slot){summary});
    shrink(finder);
    pthread_mutex_unlock(&finder->lock);

    err *e = chain_part_load(member, number, out);
    pthread_mutex_lock(&finder->lock);
    s = slot_of(finder, summary);
    if (e)
        drop(finder, s);
    else
        *s = (slot){summary, chain_part_hold(*out), ++finder->clock};
    pthread_cond_broadcast(&finder->changed);
    pthread_mutex_unlock(&finder->lock);
    return e;
}

/* In a member that others build on, the parts are in the order of their paths. */
static size_t part_for(const chain_member *member, const char *path)
{
    size_t low = 0, high = member->index.parts.count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        const index_part *part = &member->index.parts.items[middle];
        *(part_holds_data(part->name) && strcmp(part->first_path, path) <= 0 ? &low : &high) = middle;
    }
    return low;
}

typedef struct {
    file_finder *finder;
    const char *path;
    size_t newest_part;
    chain_part **parts; /* by member */
} search;

static size_t part_number(const search *s, size_t member)
{
    return member == 0 ? s->newest_part : part_for(&s->finder->members->items[member], s->path);
}

static err *hold_part_of_member(void *context, size_t member, void *parts)
{
    const search *s = context;
    return hold_part(s->finder, &s->finder->members->items[member], part_number(s, member),
                     (chain_part **)parts + member);
}

static size_t count_unloaded(const search *s)
{
    size_t count = 0;
    pthread_mutex_lock(&s->finder->lock);
    for (size_t i = 0; i < s->finder->members->count; i++)
        count += !slot_of(s->finder, &s->finder->members->items[i].index.parts.items[part_number(s, i)]);
    pthread_mutex_unlock(&s->finder->lock);
    return count;
}

/* Which member holds a page shows only in the indexes, so those of all members are asked for at once. */
static err *hold_parts(search *s)
{
    size_t count = s->finder->members->count;
    if (count_unloaded(s) > 1)
        return run_for_each(LOADERS, s->parts, count, hold_part_of_member, s);
    for (size_t member = 0; member < count; member++)
        TRY(hold_part_of_member(s, member, s->parts));
    return NULL;
}

static int compare_with_entry(const void *path, const void *entry)
{
    return strcmp(path, ((const index_entry *)entry)->path);
}

static err *find_layer(void *context, size_t member, const char *path, chain_layer *found)
{
    chain_part *part = ((search *)context)->parts[member];
    const part_index *index = &part->index;
    *found = (chain_layer){part};
    if (!part->member->backup->unsorted && part_holds_data(part->summary->name)) {
        found->entry = bsearch(path, index->entries.items, index->entries.count, sizeof(index_entry),
                               compare_with_entry);
        return NULL;
    }
    VEC_EACH (entry, &index->entries)
        if (text_equal(entry->path, path))
            found->entry = entry;
    return NULL;
}

err *file_finder_find(file_finder *finder, const char *path, uint64_t size, size_t part, found_file *out)
{
    const chain *members = finder->members;
    const char *backup = members->items[0].backup->name;
    *out = (found_file){.unchanged = {(char *)path, ENTRY_UNCHANGED, .size = size}};
    if (part >= members->items[0].index.parts.count)
        return err_new(ERR_CORRUPT, "backup %s has no part that lists \"%s\"", backup, path);
    out->held.items = mem_zeroed(members->count, sizeof(chain_part *));
    out->held.count = members->count;
    search s = {finder, path, part, out->held.items};
    TRY(hold_parts(&s));
    chain_layer newest;
    TRY(find_layer(&s, 0, path, &newest));
    newest.entry = newest.entry ? newest.entry : &out->unchanged;
    if (newest.entry->size != size)
        return err_new(ERR_CORRUPT, "backup %s gives two different sizes for \"%s\"", backup, path);
    return chain_file_resolve(&out->file, newest, members, find_layer, &s);
}

void found_file_free(found_file *found)
{
    chain_file_free(&found->file);
    VEC_EACH (part, &found->held)
        if (*part)
            chain_part_release(*part);
    VEC_FREE(&found->held);
}

void file_finder_free(file_finder *finder)
{
    if (!finder)
        return;
    while (finder->slots.count > 0)
        drop(finder, finder->slots.items);
    VEC_FREE(&finder->slots);
    free(finder);
}
