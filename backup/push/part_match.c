#include "backup/push/part_match.h"

#include "base/hash.h"
#include "base/text.h"

#define PAGES_PER_TASK 128

typedef struct {
    const part_matcher *matcher;
    const part_index *stored;
    atomic_bool differs;
} trial;

typedef struct {
    trial *trial;
    const source_entry *entry;
    const index_entry *listed;
    size_t first_slot, end_slot;
} page_run;

static bool is_listed_alike(const part_matcher *m, const source_entry *entry, const index_entry *listed)
{
    file_change whole = {entry->is_directory ? ENTRY_DIRECTORY : ENTRY_WHOLE, entry->size};
    const file_change *change = m->changes ? &m->changes->files[entry - m->files->entries.items] : &whole;
    if (entry->resumed || !text_equal(entry->path, listed->path) || (entry->mode & 0777) != listed->mode ||
        change->kind != listed->kind || (!entry->is_directory && change->size != listed->size) ||
        change->page_count != listed->block_count)
        return false;
    for (size_t slot = 0; slot < listed->block_count; slot++)
        if (!change_has_page(change, listed->blocks[slot]))
            return false;
    return true;
}

/* Parts cover disjoint ranges of paths, so a new file within a part's range also makes the part unusable. */
static entry_run find_entries(const part_matcher *m, const part_index *stored)
{
    source_entry *end = m->files->entries.items + m->files->entries.count;
    source_entry *first = stored->entries.count ? source_find(m->files, stored->entries.items[0].path) : NULL;
    if (!first)
        return (entry_run){0};
    source_entry *entry = first;
    VEC_EACH (listed, &stored->entries) {
        while (entry < end && entry->vanished)
            entry++;
        if (entry == end || !is_listed_alike(m, entry++, listed))
            return (entry_run){0};
    }
    return (entry_run){first, (size_t)(entry - first)};
}

/* A page that fails its checksum counts as different, so that packing rechecks and reports it. */
static err *compare_pages(const page_run *run, const source_file *file, bool *same)
{
    const part_matcher *m = run->trial->matcher;
    const uint64_t *hash = run->trial->stored->hashes.items + run->listed->first_hash + run->first_slot;
    uint64_t offset = (uint64_t)index_entry_block(run->listed, run->first_slot) * HASHED_PAGE;
    size_t length = MIN((run->end_slot - run->first_slot) * HASHED_PAGE, run->listed->size - offset);
    AUTO_FREE uint8_t *bytes = mem_alloc(length);
    TRY(source_read(file, offset, bytes, length));
    *same = (run->listed->kind != ENTRY_WHOLE || file->size == run->listed->size) &&
            page_checker_passes(m->checker, file, offset, bytes, length);
    for (size_t at = 0; at < length && *same; at += HASHED_PAGE)
        *same = hash64(bytes + at, MIN(length - at, HASHED_PAGE), m->seed) == *hash++;
    progress_add(m->bar, length);
    return NULL;
}

static err *compare_task(void *task)
{
    AUTO_FREE page_run *run = task;
    source_file *file = NULL;
    bool same = false;
    if (run->trial->differs)
        return NULL;
    TRY(cancel_check());
    err *e = source_open(run->trial->matcher->files, run->entry, &file);
    if (!e) {
        e = compare_pages(run, file, &same);
        source_close(file);
    }
    if (!same)
        run->trial->differs = true;
    return err_ignore(ERR_NOT_FOUND, e);
}

static void compare_file(trial *t, pool *readers, task_group *group, const source_entry *entry,
                         const index_entry *listed)
{
    size_t slots = index_entry_pages(listed);
    for (size_t first = 0, end = 0; first < slots && !t->differs && !cancel_requested(); first = end) {
        for (end = first + 1; end < slots && end - first < PAGES_PER_TASK &&
                              index_entry_block(listed, end) == index_entry_block(listed, end - 1) + 1;)
            end++;
        page_run *run = NEW(page_run);
        *run = (page_run){t, entry, listed, first, end};
        pool_submit(readers, group, compare_task, run);
    }
}

err *part_match(const part_matcher *m, const part_index *stored, entry_run *out)
{
    entry_run found = find_entries(m, stored);
    *out = (entry_run){0};
    if (found.count == 0)
        return NULL;
    trial t = {m, stored};
    task_group group;
    pool *readers = source_reader_pool(m->files, m->engine);
    group_begin(&group);
    const index_entry *listed = stored->entries.items;
    for (size_t i = 0; i < found.count; i++)
        if (!found.first[i].vanished)
            compare_file(&t, readers, &group, &found.first[i], listed++);
    err *e = group_end(&group, cancel_check());
    pool_free(readers);
    if (!e && !t.differs)
        *out = found;
    return e;
}
