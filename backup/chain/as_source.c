#include "backup/chain/as_source.h"

#include <string.h>

#include "backup/chain/frame_cache.h"
#include "backup/chain/walk.h"
#include "backup/format/layout.h"

struct chain_reader {
    chain_walk *walk;
    frame_cache *cache;
};

static err *open_file(source_file *file)
{
    chain_reader *reader = file->source->context;
    const chain_file *found = NULL;
    do {
        err *e = chain_walk_next(reader->walk, &found);
        /* A missing object is damage. ERR_NOT_FOUND would say that the file has vanished, as is normal. */
        TRY(err_is(e, ERR_NOT_FOUND) ? err_as(ERR_CORRUPT, e) : e);
    } while (found && !text_equal(found->entry->path, file->entry->path));
    if (!found)
        return err_new(ERR_INVALID, "\"%s\" was not opened in the order in which the backup lists it",
                       file->entry->path);
    size_t size = divide_up(file->size, HASHED_PAGE) * sizeof(page_origin);
    chain_file *kept = file->handle = NEW(chain_file);
    kept->origins = memcpy(mem_alloc(size + 1), found->origins, size);
    VEC_EACH (layer, &found->layers)
        VEC_PUSH(&kept->layers, (chain_layer){chain_part_hold(layer->part), layer->entry});
    return NULL;
}

/* The packer asks only for whole pages within the file. */
static err *read_file(const source_file *file, uint64_t offset, void *into, size_t length)
{
    const chain_reader *reader = file->source->context;
    return frame_cache_read_file(reader->cache, file->handle, offset, into, length);
}

static void close_file(source_file *file)
{
    chain_file *kept = file->handle;
    if (!kept)
        return;
    VEC_EACH (layer, &kept->layers)
        chain_part_release(layer->part);
    chain_file_free(kept);
    free(kept);
}

static const source_driver chain_driver = {open_file, read_file, close_file};

static err *list_files(chain_source *s, const backup_info *backup, chain_walk *walk)
{
    for (;;) {
        const chain_file *file = NULL;
        TRY(chain_walk_next(walk, &file));
        if (!file)
            return NULL;
        const char *part = part_holds_data(file->listed_in->name) ? NULL : file->listed_in->name;
        if (s->sections.count == 0 || VEC_LAST(&s->sections)->part_name != part)
            VEC_PUSH(&s->sections, (chain_section){part,
                                                   {&chain_driver, s->reader,
                                                    archive_engine(backup->home)->size.download_connections,
                                                    str_copy(backup->name)}});
        source_add(&VEC_LAST(&s->sections)->files,
                   (source_entry){.path = str_copy(file->entry->path),
                                  .size = file->entry->size,
                                  .modified = backup->finish_time / MICROS_PER_SECOND,
                                  .mode = file->entry->mode,
                                  .is_directory = file->entry->kind == ENTRY_DIRECTORY});
    }
}

err *chain_source_open(const chain *members, task_group *group, chain_source *out)
{
    const backup_info *backup = members->items[0].backup;
    *out = (chain_source){.reader = NEW(chain_reader)};
    out->reader->walk = chain_walk_new(members, group, NULL);
    chain_walk *listing = chain_walk_new(members, group, NULL);
    err *e = list_files(out, backup, listing);
    chain_walk_free(listing);
    TRY(e);
    if (out->sections.count == 0)
        return err_new(ERR_CORRUPT, "backup %s holds no file", backup->name);
    /* A frame of an increment serves many slices, so each member should be able to keep two. */
    return frame_cache_new(archive_engine(backup->home),
                           archive_engine(backup->home)->size.download_connections + 2 * members->count,
                           &out->reader->cache);
}

void chain_source_close(chain_source *s)
{
    VEC_EACH (section, &s->sections)
        source_free(&section->files);
    VEC_FREE(&s->sections);
    chain_walk_free(s->reader->walk);
    frame_cache_free(s->reader->cache);
    free(s->reader);
}
