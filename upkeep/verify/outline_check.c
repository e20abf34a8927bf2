/*
 * The list of files is compared with the index of each part, and so is each packed page that this backup
 * stores. An incremental's other pages must equal its parent's. Nearly all of those are in the parent's pack,
 * which the parent's own check proves. Only for the rest are the indexes of the whole chain read, since doing
 * that for every member would take time in the square of the chain's length.
 */
#include "upkeep/verify/outline_check.h"

#include <string.h>

#include "backup/chain/outline.h"
#include "backup/chain/walk.h"
#include "backup/format/file_list.h"
#include "backup/format/layout.h"
#include "base/hash.h"
#include "base/log.h"

typedef struct {
    uint64_t *hashes; /* of its pages in the pack */
    bool *is_proved;
} packed_pages;

typedef struct {
    const catalog *backups;
    const chain_member *member;
    uint64_t *sections; /* a hash of what the list says of each part; NULL if it cannot be read */
    startup_packs packs;
    packed_pages *pages; /* for each file of the backup's own pack */
    atomic_size_t unproved;
} examination;

static bool is_damage(const err *e)
{
    return err_is(e, ERR_CORRUPT) || err_is(e, ERR_NOT_FOUND) || err_is(e, ERR_KEY);
}

static err *only_warn(const examination *x, err *e)
{
    if (!is_damage(e))
        return e;
    log_warning("%s; backup %s restores without it, but an instant restore of it is slower", err_message(e),
                x->member->backup->name);
    err_free(e);
    return NULL;
}

static err *differs(const examination *x, const char *object, const char *what, const char *name)
{
    const backup_info *backup = x->member->backup;
    AUTO_FREE char *key = index_key(backup->name, object);
    return store_name_object(archive_store(backup->home), key,
                             err_new(ERR_CORRUPT, "it differs from the index about %s \"%s\"", what, name));
}

static uint64_t summary_with(uint64_t summary, const listed_file *file)
{
    const uint64_t fields[] = {file->is_directory, file->mode, file->size};
    return hash64(fields, sizeof fields, hash64(file->path, strlen(file->path), summary));
}

static void note_listed_file(void *sections, const listed_file *file)
{
    uint64_t *summary = (uint64_t *)sections + file->part;
    *summary = summary_with(*summary, file);
}

static err *read_list(void *argument)
{
    examination *x = argument;
    if (x->member->backup->outline.list.size == 0)
        return NULL;
    x->sections = mem_zeroed(x->member->index.parts.count + 1, sizeof(uint64_t));
    err *e = file_list_load(x->member->backup, &x->member->index, note_listed_file, x->sections);
    if (e) {
        free(x->sections);
        x->sections = NULL;
    }
    return only_warn(x, e);
}

static err *load_packs(const catalog *backups, const backup_info *backup, startup_packs *out)
{
    const backup_info *base = backup;
    for (unsigned steps = backup->outline.pack_base; steps > 0 && base; steps--)
        base = catalog_parent(backups, base);
    if (!base)
        return err_new(ERR_CORRUPT, "the start-up pack of %s builds on none of its chain", backup->name);
    return startup_packs_load(backup, base == backup ? NULL : base, out);
}

/* The caller frees `*hashes`, after a failure too. */
static err *hash_pages(const examination *x, const startup_packs *packs, const packed_file *file,
                       uint64_t **hashes)
{
    AUTO_FREE uint8_t *bytes = mem_alloc(file->size);
    *hashes = mem_zeroed(divide_up(file->size, HASHED_PAGE), sizeof(uint64_t));
    TRY(startup_packs_read(packs, file, bytes));
    for (size_t at = 0; at < file->size; at += HASHED_PAGE)
        (*hashes)[at / HASHED_PAGE] =
            hash64(bytes + at, MIN(file->size - at, HASHED_PAGE), x->member->index.seed);
    return NULL;
}

static void forget_pack(examination *x)
{
    for (size_t i = 0; x->pages && i < x->packs.own.files.count; i++) {
        free(x->pages[i].hashes);
        free(x->pages[i].is_proved);
    }
    free(x->pages);
    x->pages = NULL;
    x->unproved = 0;
    startup_packs_free(&x->packs);
}

static err *read_pack(void *argument)
{
    examination *x = argument;
    err *e = load_packs(x->backups, x->member->backup, &x->packs);
    x->pages = mem_zeroed(x->packs.own.files.count + 1, sizeof(packed_pages));
    for (size_t i = 0; i < x->packs.own.files.count && !e; i++) {
        size_t count = divide_up(x->packs.own.files.items[i].size, HASHED_PAGE);
        x->pages[i].is_proved = mem_zeroed(count, sizeof(bool));
        x->unproved += count;
        e = hash_pages(x, &x->packs, &x->packs.own.files.items[i], &x->pages[i].hashes);
    }
    if (e)
        forget_pack(x);
    return only_warn(x, e);
}

static err *read_hot_list(void *argument)
{
    const examination *x = argument;
    AUTO_HOT_RANGES hot_ranges ranges = {0};
    return only_warn(x, hot_list_load(x->member->backup, &ranges));
}

/* Says whether the page is now proved, which it is if it has this hash. */
static bool prove(examination *x, const packed_file *file, size_t page, uint64_t hash)
{
    packed_pages *pages = &x->pages[file - x->packs.own.files.items];
    if (!pages->is_proved[page] && pages->hashes[page] == hash) {
        pages->is_proved[page] = true;
        x->unproved--;
    }
    return pages->is_proved[page];
}

static err *compare_entry(examination *x, const part_index *index, const index_entry *entry)
{
    const packed_file *file = startup_pack_find(&x->packs.own, entry->path);
    bool is_equal = !file || file->size == entry->size;
    for (size_t slot = 0; file && is_equal && slot < index_entry_pages(entry); slot++)
        is_equal =
            prove(x, file, index_entry_block(entry, slot), index->hashes.items[entry->first_hash + slot]);
    return is_equal ? NULL : differs(x, STARTUP_PACK_OBJECT, "the file", entry->path);
}

static err *compare_part(void *argument, size_t number, void *parts)
{
    examination *x = argument;
    const backup_info *backup = x->member->backup;
    const index_part *part = (index_part *)parts + number;
    part_index index = {0};
    uint64_t summary = 0;
    err *e = part_index_load(backup->home, backup->name, part, &index);
    for (size_t i = 0; i < index.entries.count && !e; i++) {
        const index_entry *entry = &index.entries.items[i];
        summary = summary_with(
            summary, &(listed_file){entry->path, entry->kind == ENTRY_DIRECTORY, entry->mode, entry->size});
        e = compare_entry(x, &index, entry);
    }
    part_index_free(&index);
    if (!e && x->sections && x->sections[number] != summary)
        e = differs(x, FILE_NAMES_OBJECT, "the part", part->name);
    return e;
}

static err *compare_with_parents_pack(examination *x, const backup_info *parent)
{
    AUTO_STARTUP_PACKS startup_packs older = {0};
    TRY(load_packs(x->backups, parent, &older));
    VEC_EACH (file, &x->packs.own.files) {
        const packed_file *old = startup_pack_find(&older.own, file->path);
        AUTO_FREE uint64_t *hashes = NULL;
        TRY(old ? hash_pages(x, &older, old, &hashes) : NULL);
        for (size_t page = 0; old && page * HASHED_PAGE < MIN(file->size, old->size); page++)
            prove(x, file, page, hashes[page]);
    }
    return NULL;
}

static err *walk_chain(examination *x, chain_walk *walk)
{
    for (const chain_file *old = NULL; x->unproved > 0;) {
        TRY(chain_walk_next(walk, &old));
        if (!old)
            break;
        const packed_file *file = startup_pack_find(&x->packs.own, old->entry->path);
        for (size_t page = 0; file && page * HASHED_PAGE < MIN(file->size, old->entry->size); page++)
            prove(x, file, page, chain_file_hash(old, page));
    }
    return NULL;
}

static err *compare_with_chain(examination *x, const backup_info *parent)
{
    chain members = {0};
    err *e = chain_open(x->backups, parent, &members);
    if (!e) {
        task_group group;
        group_begin(&group);
        chain_walk *walk = chain_walk_new(&members, &group, NULL);
        group_fail(&group, walk_chain(x, walk));
        chain_walk_free(walk);
        e = group_end(&group, NULL);
    }
    chain_free(&members);
    return e;
}

static err *report_unproved(const examination *x)
{
    VEC_EACH (file, &x->packs.own.files)
        if (memchr(x->pages[file - x->packs.own.files.items].is_proved, false,
                   divide_up(file->size, HASHED_PAGE)))
            return differs(x, STARTUP_PACK_OBJECT, "the file", file->path);
    return NULL;
}

/* Damage to an ancestor is that backup's own, and is reported there. */
static err *ignore_damage(err *e)
{
    return err_ignore(ERR_KEY, err_ignore(ERR_NOT_FOUND, err_ignore(ERR_CORRUPT, e)));
}

static err *examine(examination *x)
{
    const chain_member *member = x->member;
    const backup_info *parent = catalog_parent(x->backups, member->backup);
    TRY(RUN_TOGETHER(x, read_list, read_pack, read_hot_list));
    unsigned readers =
        chain_member_index_readers(member) / outline_checks_at_once(archive_engine(member->backup->home));
    TRY(run_for_each(MAX(readers, 1), member->index.parts.items, member->index.parts.count, compare_part, x));
    if (parent && x->unproved > 0)
        TRY(ignore_damage(compare_with_parents_pack(x, parent)));
    err *e = parent && x->unproved > 0 ? compare_with_chain(x, parent) : NULL;
    return e ? ignore_damage(e) : report_unproved(x);
}

err *outline_check(const catalog *backups, const chain_member *member)
{
    examination x = {backups, member};
    const outline_seals *seals = &member->backup->outline;
    err *e = seals->list.size > 0 || seals->pack.size > 0 ? examine(&x) : NULL;
    free(x.sections);
    forget_pack(&x);
    return e;
}

/* Each holds two backups' packs, and their bases. */
unsigned outline_checks_at_once(const engine *e)
{
    return (unsigned)CLAMP(e->size.memory / (4 * PACK_MOST_BYTES), 1, 4);
}
