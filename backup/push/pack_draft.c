#include "backup/push/pack_draft.h"

#include <string.h>

#include "backup/chain/outline.h"
#include "backup/push/pack_choice.h"
#include "base/hash.h"
#include "base/log.h"
#include "storage/crypto/key_ids.h"

/* The pack lies outside the budget, so it is held to this fraction of a small one. */
#define MEMORY_DIVISOR 8

struct pack_draft {
    const engine *engine;
    const backup_index *index;
    pack_choice choice;
    const chain *parent;
    pool *loader;         /* NULL once the parent's packs are there */
    startup_packs packs;  /* the parent's; empty if it has none that can be read */
    const source *reread; /* during `pack_draft_complete` */
};

static err *load_parents_packs(void *draft)
{
    pack_draft *d = draft;
    err *e = chain_packs_load(d->parent, &d->packs);
    if (e)
        startup_packs_free(&d->packs);
    log_and_free(err_is(e, ERR_CANCELLED) || key_failure_is_for_public_key(e) ? LOG_DEBUG : LOG_WARNING,
                 err_wrap(e, "not building on the parent's start-up pack"));
    return NULL;
}

pack_draft *pack_draft_new(const engine *e, const backup_index *index, const chain *parent, task_group *group)
{
    pack_draft *d = NEW(pack_draft);
    *d = (pack_draft){e,
                      index,
                      {MIN(PACK_MOST_BYTES, e->size.memory / MEMORY_DIVISOR), &index->databases},
                      parent,
                      parent ? pool_new(1, 0) : NULL};
    if (parent)
        pool_submit(d->loader, group, load_parents_packs, d);
    return d;
}

static void await_parents_packs(pack_draft *d)
{
    if (d->loader)
        pool_free(d->loader);
    d->loader = NULL;
}

void pack_draft_offer(pack_draft *d, const char *path, uint64_t size)
{
    pack_choice_offer(&d->choice, path, size);
}

static void *resized(void *old, size_t old_size, size_t size)
{
    void *copy = mem_zeroed(size, 1);
    if (old)
        memcpy(copy, old, MIN(old_size, size));
    free(old);
    return copy;
}

/* The chosen file, with room for this size, which may differ from the offered one. NULL if there is none. */
static chosen_file *file_with_size(pack_draft *d, const char *path, uint64_t size)
{
    chosen_file *file = pack_choice_find(&d->choice, path);
    if (!file || (file->content && file->size == size))
        return file;
    file->is_dropped = size == 0 || size > PACK_LARGEST_FILE;
    if (file->is_dropped)
        return NULL;
    file->content = resized(file->content, file->size, size);
    file->hashes = resized(file->hashes, divide_up(file->size, HASHED_PAGE) * sizeof(uint64_t),
                           divide_up(size, HASHED_PAGE) * sizeof(uint64_t));
    file->size = size;
    return file;
}

void pack_draft_inherit(pack_draft *d, const chain_file *old)
{
    const chosen_file *chosen = pack_choice_find(&d->choice, old->entry->path);
    chosen_file *file = chosen ? file_with_size(d, chosen->path, chosen->size) : NULL;
    for (size_t page = 0; file && page * HASHED_PAGE < MIN(file->size, old->entry->size); page++)
        file->hashes[page] = chain_file_hash(old, page);
}

void pack_draft_add_bytes(pack_draft *d, const char *path, uint64_t size, uint64_t offset,
                          const uint8_t *bytes, size_t length)
{
    chosen_file *file = file_with_size(d, path, size);
    if (file)
        memcpy(file->content + offset, bytes, length);
}

void pack_draft_add_part(pack_draft *d, const part_index *part)
{
    VEC_EACH (entry, &part->entries) {
        chosen_file *file = file_with_size(d, entry->path, entry->size);
        for (size_t slot = 0; file && slot < index_entry_pages(entry); slot++)
            file->hashes[index_entry_block(entry, slot)] = part->hashes.items[entry->first_hash + slot];
    }
}

static size_t page_length(const chosen_file *file, size_t page)
{
    return MIN(file->size - page * HASHED_PAGE, HASHED_PAGE);
}

static bool has_page(const pack_draft *d, const chosen_file *file, size_t page)
{
    return hash64(file->content + page * HASHED_PAGE, page_length(file, page), d->index->seed) ==
           file->hashes[page];
}

static bool is_whole(const pack_draft *d, const chosen_file *file)
{
    for (size_t page = 0; page * HASHED_PAGE < file->size; page++)
        if (!has_page(d, file, page))
            return false;
    return true;
}

static void take_missing_pages(const pack_draft *d, chosen_file *file, const uint8_t *bytes, uint64_t size)
{
    for (size_t page = 0; page * HASHED_PAGE < file->size; page++)
        if (page * HASHED_PAGE + page_length(file, page) <= size && !has_page(d, file, page))
            memcpy(file->content + page * HASHED_PAGE, bytes + page * HASHED_PAGE, page_length(file, page));
}

static void take_from_parent(const pack_draft *d, chosen_file *file)
{
    const packed_file *old = startup_pack_find(&d->packs.own, file->path);
    AUTO_FREE uint8_t *bytes = old ? mem_alloc(old->size) : NULL;
    if (old && err_succeeded(startup_packs_read(&d->packs, old, bytes)))
        take_missing_pages(d, file, bytes, old->size);
}

/* The file has often changed since, or gone. It then stays out of the pack. */
static err *take_from_source(void *draft, size_t number, void *files)
{
    const pack_draft *d = draft;
    chosen_file *file = ((chosen_file **)files)[number];
    AUTO_FREE uint8_t *bytes = mem_alloc(file->size);
    const source_entry *entry = source_find(d->reread, file->path);
    source_file *opened = NULL;
    err *e = entry ? source_open(d->reread, entry, &opened) : NULL;
    uint64_t size = opened ? MIN(file->size, opened->size) : 0;
    for (uint64_t at = 0; at < size && !e; at += MIB)
        e = source_read(opened, at, bytes + at, MIN(size - at, MIB));
    if (opened)
        source_close(opened);
    if (!e)
        take_missing_pages(d, file, bytes, size);
    log_and_free(LOG_DEBUG, err_wrap(e, "leaving a file out of the start-up pack"));
    return cancel_check();
}

err *pack_draft_complete(pack_draft *d, const source *files)
{
    VEC(chosen_file *) lacking = {0};
    await_parents_packs(d);
    pack_choice_settle(&d->choice);
    VEC_EACH (file, &d->choice.files) {
        if (!file->content)
            continue;
        take_from_parent(d, file);
        if (files && !is_whole(d, file))
            VEC_PUSH(&lacking, file);
    }
    d->reread = files;
    unsigned threads = files ? MAX(files->readers, d->engine->size.jobs) : 0;
    err *e =
        lacking.count > 0 ? run_for_each(threads, lacking.items, lacking.count, take_from_source, d) : NULL;
    VEC_FREE(&lacking);
    return e;
}

void pack_draft_confirm(pack_draft *d, const char *path, uint64_t size)
{
    chosen_file *file = pack_choice_find(&d->choice, path);
    if (file)
        file->is_listed = file->content && file->size == size;
}

/* Once most of it has changed, a pack that stands alone costs little more, and keeps the later ones small. */
static const startup_pack *choose_base(const pack_draft *d)
{
    if (d->packs.own.files.count == 0)
        return NULL;
    const startup_pack *base = d->parent->items[0].backup->outline.pack_base ? &d->packs.base : &d->packs.own;
    uint64_t size = 0, cost = 0;
    VEC_EACH (file, &d->choice.files) {
        size += file->size;
        cost += startup_pack_cost(file->path, file->content, file->size, base);
    }
    return cost <= size / 2 ? base : NULL;
}

unsigned pack_draft_encode(pack_draft *d, index_seal root, buf *out)
{
    await_parents_packs(d);
    VEC_EACH (file, &d->choice.files)
        file->is_dropped |= !file->is_listed || !is_whole(d, file);
    pack_choice_settle(&d->choice);
    if (d->choice.files.count == 0)
        return 0;
    const startup_pack *base = choose_base(d);
    startup_pack_begin(root, out);
    VEC_EACH (file, &d->choice.files) {
        startup_pack_add(file->path, file->content, file->size, base, out);
        free(file->content);
        file->content = NULL;
    }
    return base ? d->parent->items[0].backup->outline.pack_base + 1 : 0;
}

void pack_draft_free(pack_draft *d)
{
    await_parents_packs(d);
    startup_packs_free(&d->packs);
    pack_choice_free(&d->choice);
    free(d);
}
