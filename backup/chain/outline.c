#include "backup/chain/outline.h"

#include <string.h>

#include "backup/format/file_list.h"
#include "base/log.h"
#include "base/sorted_paths.h"
#include "base/text.h"

/* While it is decoded, a part's index is held as it was stored, as it was sealed, and as structures. */
#define COPIES_OF_AN_INDEX 4

typedef struct {
    const chain *members;
    chain_outline *outline;
    startup_packs packs;
    pthread_mutex_t lock; /* guards the outline while indexes are read */
} outline_loader;

/* Warns if `e` says that an object is damaged, and passes on any other error. */
static err *go_on_without(err *e, const char *consequence)
{
    if (!err_is(e, ERR_CORRUPT) && !err_is(e, ERR_NOT_FOUND) && !err_is(e, ERR_KEY))
        return e;
    log_warning("%s; %s", err_message(e), consequence);
    err_free(e);
    return NULL;
}

static void add_file(void *outline, const listed_file *file)
{
    VEC_PUSH(&((chain_outline *)outline)->files,
             (outline_file){str_copy(file->path), file->is_directory, file->mode, file->size, file->part});
}

static err *list_part(void *loader, size_t number, void *parts)
{
    outline_loader *l = loader;
    const backup_info *backup = l->members->items[0].backup;
    part_index index = {0};
    err *e = part_index_load(backup->home, backup->name, (index_part *)parts + number, &index);
    pthread_mutex_lock(&l->lock);
    VEC_EACH (entry, &index.entries)
        if (!e)
            add_file(l->outline, &(listed_file){entry->path, entry->kind == ENTRY_DIRECTORY, entry->mode,
                                                entry->size, (uint32_t)number});
    pthread_mutex_unlock(&l->lock);
    part_index_free(&index);
    return e;
}

unsigned chain_member_index_readers(const chain_member *member)
{
    const engine *e = archive_engine(member->backup->home);
    uint64_t largest = 1;
    VEC_EACH (part, &member->index.parts)
        largest = MAX(largest, part->seal.size);
    return (unsigned)CLAMP(engine_share(e, SHARE_INDEXES) / COPIES_OF_AN_INDEX / largest, 1,
                           e->size.download_connections);
}

static err *list_files(void *loader)
{
    outline_loader *l = loader;
    const chain_member *newest = l->members->items;
    if (newest->backup->outline.list.size > 0) {
        err *e = file_list_load(newest->backup, &newest->index, add_file, l->outline);
        if (!e)
            return NULL;
        chain_outline_free(l->outline);
        TRY(go_on_without(e, "reading the index of every part instead, which takes longer"));
    }
    return run_for_each(chain_member_index_readers(newest), newest->index.parts.items,
                        newest->index.parts.count, list_part, l);
}

err *chain_packs_load(const chain *members, startup_packs *out)
{
    const backup_info *newest = members->items[0].backup;
    unsigned base = newest->outline.pack_base;
    *out = (startup_packs){0};
    if (base >= members->count)
        return err_new(ERR_CORRUPT, "the start-up pack of %s builds on none of its chain", newest->name);
    return startup_packs_load(newest, base > 0 ? members->items[base].backup : NULL, out);
}

static err *go_on_without_pack(err *e)
{
    return go_on_without(e, "taking the files that a server needs first from the parts, which takes longer");
}

static err *load_packs(void *loader)
{
    outline_loader *l = loader;
    err *e = chain_packs_load(l->members, &l->packs);
    if (e)
        startup_packs_free(&l->packs);
    return go_on_without_pack(e);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const outline_file *)a)->path, ((const outline_file *)b)->path);
}

size_t chain_outline_seek(const chain_outline *outline, const char *path)
{
    return VEC_SEEK_PATH(&outline->files, path);
}

const outline_file *chain_outline_find(const chain_outline *outline, const char *path)
{
    size_t at = chain_outline_seek(outline, path);
    bool found = at < outline->files.count && text_equal(outline->files.items[at].path, path);
    return found ? &outline->files.items[at] : NULL;
}

/* A pack with one wrong file is not trusted for any. */
static err *add_contents(const startup_packs *packs, chain_outline *outline)
{
    size_t total = 0;
    VEC_EACH (packed, &packs->own.files)
        total += packed->size;
    uint8_t *next = outline->contents = mem_alloc(total + 1);
    VEC_EACH (packed, &packs->own.files) {
        const outline_file *file = chain_outline_find(outline, packed->path);
        if (!file || file->size != packed->size)
            return err_new(ERR_CORRUPT, "the start-up pack's \"%s\" is not the backup's", packed->path);
        TRY(startup_packs_read(packs, packed, next));
        next += packed->size;
    }
    next = outline->contents;
    VEC_EACH (packed, &packs->own.files) {
        outline->files.items[chain_outline_seek(outline, packed->path)].content = next;
        next += packed->size;
    }
    return NULL;
}

err *chain_outline_load(const chain *members, chain_outline *out)
{
    *out = (chain_outline){0};
    outline_loader l = {members, out, .lock = PTHREAD_MUTEX_INITIALIZER};
    err *e = RUN_TOGETHER(&l, list_files, load_packs);
    if (!e) {
        VEC_SORT(&out->files, compare_paths);
        out->downloaded = l.packs.own.stored_size + l.packs.base.stored_size;
        e = go_on_without_pack(add_contents(&l.packs, out));
    }
    startup_packs_free(&l.packs);
    return e;
}

void chain_outline_free(chain_outline *outline)
{
    VEC_EACH (file, &outline->files)
        free(file->path);
    VEC_FREE(&outline->files);
    free(outline->contents);
    *outline = (chain_outline){0};
}

typedef struct {
    const backup_info *backup;
    hot_ranges ranges;
} hot_request;

static err *load_hot_list(void *unused, size_t number, void *requests)
{
    (void)unused;
    hot_request *request = (hot_request *)requests + number;
    err *e = hot_list_load(request->backup, &request->ranges);
    if (e)
        hot_ranges_free(&request->ranges);
    return go_on_without(e, "going on without knowing which pages were in use");
}

static int compare_ranges(const void *a, const void *b)
{
    const hot_range *left = a, *right = b;
    int order = strcmp(left->path, right->path);
    return order ? order : COMPARE(left->first_page, right->first_page);
}

static void add_other_ranges(const hot_ranges *from, hot_ranges *to)
{
    size_t count = to->count;
    AUTO_FREE hot_range *sorted = mem_zeroed(count + 1, sizeof(hot_range));
    for (size_t i = 0; i < count; i++)
        sorted[i] = to->items[i];
    qsort(sorted, count, sizeof(hot_range), compare_ranges);
    VEC_EACH (range, from)
        if (to->count < MOST_HOT_RANGES && !bsearch(range, sorted, count, sizeof(hot_range), compare_ranges))
            VEC_PUSH(to, (hot_range){str_copy(range->path), range->first_page, range->pages});
}

/* An incremental that went by the WAL has read little, so only the full backup knows of pages that are just
 * read. */
err *chain_hot_ranges_load(const chain *members, hot_ranges *out)
{
    hot_request requests[] = {{members->items[0].backup}, {VEC_LAST(members)->backup}};
    err *e = run_for_each(2, requests, MIN(members->count, 2), load_hot_list, NULL);
    *out = requests[0].ranges;
    add_other_ranges(&requests[1].ranges, out);
    hot_ranges_free(&requests[1].ranges);
    return e;
}
