#include "backup/push/changes.h"

#include "backup/chain/walk.h"
#include "backup/format/layout.h"
#include "base/hash.h"
#include "base/progress.h"
#include "postgres/data_files.h"

/* A multiple of 64, so that no two tasks share a word of a file's bits. */
#define PAGES_PER_TASK 128

typedef struct {
    const change_search *search;
    const source *files;
    task_group group;
    pool *readers;
    progress *bar;
    atomic_uint_least64_t bytes_read;
} finder;

typedef struct {
    finder *finder;
    source_file *file;
    file_change *change;
    atomic_size_t holders;
} open_file;

typedef struct {
    open_file *open;
    size_t first, count;
    uint64_t hashes[PAGES_PER_TASK];
} comparison;

static void add_page(file_change *change, size_t page)
{
    change->pages[page / 64] |= UINT64_C(1) << page % 64;
}

static void release(open_file *open)
{
    if (--open->holders > 0)
        return;
    source_close(open->file);
    free(open);
}

/*
 * A page that fails its checksum is sent even if the parent has it, so that packing rechecks and reports it.
 */
static err *compare(const comparison *c)
{
    finder *f = c->open->finder;
    const source_file *file = c->open->file;
    uint64_t offset = (uint64_t)c->first * HASHED_PAGE, seed = f->search->parent->items[0].index.seed;
    size_t length = MIN(c->count * HASHED_PAGE, c->open->change->size - offset);
    TRY(cancel_check());
    AUTO_FREE uint8_t *bytes = mem_alloc(length);
    TRY(source_read(file, offset, bytes, length));
    bool sound = page_checker_passes(f->search->checker, file, offset, bytes, length);
    for (size_t i = 0, at = 0; at < length; i++, at += HASHED_PAGE) {
        size_t size = MIN(length - at, HASHED_PAGE);
        if (hash64(bytes + at, size, seed) != c->hashes[i] ||
            !(sound || page_checker_passes(f->search->checker, file, offset + at, bytes + at, size)))
            add_page(c->open->change, c->first + i);
    }
    f->bytes_read += length;
    progress_add(f->bar, length);
    return NULL;
}

static err *compare_task(void *task)
{
    comparison *c = task;
    err *e = compare(c);
    release(c->open);
    free(c);
    return e;
}

/* Takes over `file`. */
static void compare_pages(finder *f, source_file *file, file_change *change, const chain_file *old,
                          size_t first, size_t end)
{
    open_file *open = NEW(open_file);
    *open = (open_file){f, file, change, 1};
    while (first < end && !cancel_requested()) {
        comparison *c = NEW(comparison);
        *c = (comparison){open, first, MIN(end, round_up(first + 1, PAGES_PER_TASK)) - first};
        for (size_t i = 0; i < c->count; i++)
            c->hashes[i] = chain_file_hash(old, first++);
        open->holders++;
        pool_submit(f->readers, &f->group, compare_task, c);
    }
    release(open);
}

/* WAL-G applies increments reliably only to these. */
static bool takes_increments(const source_entry *entry, relation_file *relation)
{
    return relation_file_parse(entry->path, relation) && relation->fork == FORK_MAIN &&
           data_file_database(entry->path) != 0 && entry->size % HASHED_PAGE == 0;
}

/*
 * Adds the pages that the WAL names. Returns the first page that the map does not cover and that must be
 * compared.
 */
static size_t add_named_pages(const change_search *search, const source_entry *entry,
                              const relation_file *relation, size_t shared, file_change *change)
{
    if (!search->map)
        return 0;
    relation_changes named = page_map_find(search->map, data_file_database(entry->path), relation->node);
    uint64_t base = (uint64_t)relation->file_number * search->pages_per_file;
    size_t tracked = MIN(shared, named.untracked_from - MIN(named.untracked_from, base));
    for (size_t page = 0; page < tracked && named.word_count > 0; page++)
        if (relation_changes_name(&named, base + page))
            add_page(change, page);
    return tracked;
}

/* Leaves in `kind` what the file is if no page of it turns out to differ. */
static err *examine(finder *f, source_entry *entry, const chain_file *old, file_change *change)
{
    relation_file relation;
    bool paged = takes_increments(entry, &relation), same_size = entry->size == old->entry->size;
    if (!paged && !same_size)
        return NULL;
    pack_draft_inherit(f->search->pack, old);
    size_t pages = divide_up(entry->size, HASHED_PAGE);
    size_t shared = same_size ? pages : MIN(pages, old->entry->size / HASHED_PAGE);
    change->kind = same_size ? ENTRY_UNCHANGED : ENTRY_INCREMENT;
    change->pages = mem_zeroed(divide_up(pages, 64), sizeof(uint64_t));
    for (size_t page = shared; page < pages; page++)
        add_page(change, page);
    size_t first = paged ? add_named_pages(f->search, entry, &relation, shared, change) : 0;
    if (first == shared)
        return NULL;
    source_file *file = NULL;
    err *e = source_open(f->files, entry, &file);
    entry->vanished = err_is(e, ERR_NOT_FOUND);
    if (e)
        return err_ignore(ERR_NOT_FOUND, e);
    /* Replay does not repair such a file, so if its size has changed since the listing, send it whole. */
    if (!paged && file->size != entry->size) {
        add_page(change, 0);
        shared = first;
    }
    compare_pages(f, file, change, old, first, shared);
    return NULL;
}

static err *examine_all(finder *f, source *files, chain_walk *walk, change_list *out)
{
    const chain_file *old = NULL;
    TRY(chain_walk_next(walk, &old));
    for (size_t i = 0; i < out->count; i++) {
        source_entry *entry = &files->entries.items[i];
        out->files[i] = (file_change){entry->is_directory ? ENTRY_DIRECTORY : ENTRY_WHOLE, entry->size};
        if (entry->size == 0 || entry->content)
            continue;
        TRY(cancel_check());
        while (old && part_holds_data(old->listed_in->name) && strcmp(old->entry->path, entry->path) < 0)
            TRY(chain_walk_next(walk, &old));
        if (old && part_holds_data(old->listed_in->name) && text_equal(old->entry->path, entry->path))
            TRY(examine(f, entry, old, &out->files[i]));
    }
    return NULL;
}

static void settle(const source_entry *entry, file_change *change)
{
    relation_file relation;
    size_t pages = divide_up(change->size, HASHED_PAGE);
    for (size_t word = 0; change->pages && word < divide_up(pages, 64); word++)
        change->page_count += (uint32_t)__builtin_popcountll(change->pages[word]);
    if (change->page_count > 0)
        change->kind =
            change->page_count < pages && takes_increments(entry, &relation) ? ENTRY_INCREMENT : ENTRY_WHOLE;
    if (change->kind != ENTRY_INCREMENT) {
        free(change->pages);
        *change = (file_change){change->kind, change->size};
    }
}

err *changes_find(const change_search *search, source *files, change_list *out)
{
    const engine *machine = archive_engine(search->parent->items[0].backup->home);
    *out = (change_list){mem_zeroed(files->entries.count + 1, sizeof(file_change)), files->entries.count};
    finder f = {search, files, .readers = source_reader_pool(files, machine),
                .bar = progress_start("comparing", files->size)};
    group_begin(&f.group);
    chain_walk *walk = chain_walk_new(search->parent, &f.group, NULL);
    group_fail(&f.group, examine_all(&f, files, walk, out));
    chain_walk_free(walk);
    err *e = group_end(&f.group, cancel_check());
    pool_free(f.readers);
    progress_end(f.bar);
    TRY(e);
    out->bytes_read = f.bytes_read;
    for (size_t i = 0; i < out->count; i++) {
        file_change *change = &out->files[i];
        settle(&files->entries.items[i], change);
        out->bytes_to_send +=
            change->kind == ENTRY_WHOLE ? change->size : (uint64_t)change->page_count * HASHED_PAGE;
    }
    return NULL;
}

void changes_free(change_list *changes)
{
    for (size_t i = 0; i < changes->count; i++)
        free(changes->files[i].pages);
    free(changes->files);
    *changes = (change_list){0};
}
