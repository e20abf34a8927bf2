#include "backup/push/outline_draft.h"

#include "backup/format/file_list.h"
#include "backup/format/layout.h"
#include "backup/push/heat.h"
#include "backup/source/local.h"
#include "base/log.h"
#include "postgres/prewarm.h"

typedef struct {
    uint64_t part; /* the hash in the seal of its index */
    buf bytes;
} list_section;

struct outline_draft {
    outline_job job;
    VEC(list_section) sections;
    pack_draft *pack;
    heat_table *heat;
    prewarm_reader prewarm;
    cache_watcher cache;
};

static void see_buffered_page(void *draft, const prewarm_page *page)
{
    outline_draft *d = draft;
    AUTO_FREE char *path = prewarm_page_path(page, d->job.index->tablespace_folder, d->job.pages_per_file);
    heat_add(d->heat, HEAT_BUFFERED, path, page->block % d->job.pages_per_file, 1);
}

static void see_cache(void *heat, const char *path, uint64_t offset, size_t length, size_t cached)
{
    if (relation_file_parse(path, &(relation_file){0}))
        heat_see_cache(heat, path, offset, length, cached);
}

outline_draft *outline_draft_new(const outline_job *job)
{
    outline_draft *d = NEW(outline_draft);
    *d = (outline_draft){
        *job, .pack = pack_draft_new(archive_engine(job->archive), job->index, job->parent, job->group),
        .heat = heat_table_new(), .prewarm = {see_buffered_page, d}};
    d->cache = (cache_watcher){see_cache, d->heat};
    return d;
}

pack_draft *outline_draft_pack(outline_draft *d)
{
    return d->pack;
}

void outline_draft_expect(outline_draft *d, const source *files)
{
    VEC_EACH (entry, &files->entries)
        pack_draft_offer(d->pack, entry->path, entry->size);
}

void outline_draft_watch_cache(outline_draft *d, source *files)
{
    if (files->driver == &local_driver)
        files->context = &d->cache;
}

void outline_draft_add_bytes(outline_draft *d, const char *path, uint64_t size, uint64_t offset,
                             const uint8_t *bytes, size_t length)
{
    pack_draft_add_bytes(d->pack, path, size, offset, bytes, length);
    if (d->job.pages_per_file > 0 && text_equal(path, PREWARM_FILE))
        prewarm_read(&d->prewarm, bytes, length);
}

static void see_changed_pages(outline_draft *d, const index_entry *entry)
{
    size_t count = index_entry_pages(entry);
    if (count == 0 || !relation_file_parse(entry->path, &(relation_file){0}))
        return;
    for (size_t first = 0, end = 0; first < count; first = end) {
        size_t page = index_entry_block(entry, first);
        while (end < count && index_entry_block(entry, end) / HOT_RANGE_PAGES == page / HOT_RANGE_PAGES)
            end++;
        heat_add(d->heat, HEAT_CHANGED, entry->path, page, (unsigned)(end - first));
    }
}

void outline_draft_add_part(outline_draft *d, const part_index *part, index_seal seal)
{
    list_section section = {seal.hash};
    file_list_add_section(part, &section.bytes);
    VEC_PUSH(&d->sections, section);
    pack_draft_add_part(d->pack, part);
    for (size_t i = 0; d->job.parent && i < part->entries.count; i++)
        see_changed_pages(d, &part->entries.items[i]);
}

static int compare_parts(const void *a, const void *b)
{
    return COMPARE(((const list_section *)a)->part, ((const list_section *)b)->part);
}

static void encode_list(outline_draft *d, buf *out)
{
    file_list_begin(d->job.backup->index, out);
    VEC_SORT(&d->sections, compare_parts);
    VEC_EACH (part, &d->job.index->parts) {
        list_section *section = bsearch(&(list_section){part->seal.hash}, d->sections.items,
                                        d->sections.count, sizeof(list_section), compare_parts);
        buf_append(out, section->bytes.data, section->bytes.length);
        buf_free(&section->bytes);
    }
}

static void confirm_file(void *draft, const listed_file *file)
{
    outline_draft *d = draft;
    pack_draft_confirm(d->pack, file->path, file->size);
    heat_name_file(d->heat, file->path, file->size);
}

/* Frees `bytes`. */
static err *put_object(const outline_job *job, const char *name, buf *bytes, index_seal *seal)
{
    AUTO_FREE char *key = index_key(job->backup->name, name);
    err *e = bytes->length > 0 ? index_object_put(job->archive, job->group, key, bytes, seal) : NULL;
    buf_free(bytes);
    return e;
}

err *outline_draft_put(outline_draft *d, const hot_ranges *known)
{
    backup_info *backup = d->job.backup;
    AUTO_BUF buf bytes = {0};
    AUTO_HOT_RANGES hot_ranges found = {0};
    backup->outline = (outline_seals){0};
    encode_list(d, &bytes);
    if (bytes.length > FILE_NAMES_LIMIT) {
        log_warning("backup %s has too many files for one list, so an instant restore will start slowly",
                    backup->name);
        return NULL;
    }
    TRY(err_wrap(file_list_decode(&bytes, backup->index, d->job.index, confirm_file, d), "list the files"));
    TRY(put_object(&d->job, FILE_NAMES_OBJECT, &bytes, &backup->outline.list));

    backup->outline.pack_base = pack_draft_encode(d->pack, backup->index, &bytes);
    TRY(put_object(&d->job, STARTUP_PACK_OBJECT, &bytes, &backup->outline.pack));

    heat_take_ranges(d->heat, &found);
    const hot_ranges *hot = known ? known : &found;
    if (hot->count > 0)
        hot_list_encode(backup->index, hot, &bytes);
    return put_object(&d->job, HOT_LIST_OBJECT, &bytes, &backup->outline.hot);
}

void outline_draft_free(outline_draft *d)
{
    if (!d)
        return;
    VEC_EACH (section, &d->sections)
        buf_free(&section->bytes);
    VEC_FREE(&d->sections);
    pack_draft_free(d->pack);
    heat_table_free(d->heat);
    free(d);
}
