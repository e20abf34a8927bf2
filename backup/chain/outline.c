#include "backup/chain/outline.h"

#include <string.h>

typedef struct {
    const chain_member *newest;
    chain_outline *outline;
    pthread_mutex_t lock;
} index_reading;

static err *list_part(void *context, size_t number, void *parts)
{
    index_reading *reading = context;
    const backup_info *backup = reading->newest->backup;
    part_index index = {0};
    err *e = part_index_load(backup->home, backup->name, (index_part *)parts + number, &index);
    pthread_mutex_lock(&reading->lock);
    VEC_EACH (entry, &index.entries)
        if (!e)
            VEC_PUSH(&reading->outline->files,
                     (outline_file){str_copy(entry->path), entry->kind == ENTRY_DIRECTORY, entry->mode,
                                    entry->size, (uint32_t)number});
    pthread_mutex_unlock(&reading->lock);
    part_index_free(&index);
    return e;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const outline_file *)a)->path, ((const outline_file *)b)->path);
}

err *chain_outline_load(const chain *members, chain_outline *out)
{
    *out = (chain_outline){0};
    index_reading reading = {members->items, out, PTHREAD_MUTEX_INITIALIZER};
    const backup_index *index = &reading.newest->index;
    TRY(run_for_each(16, index->parts.items, index->parts.count, list_part, &reading));
    qsort(out->files.items, out->files.count, sizeof(outline_file), compare_paths);
    return NULL;
}

void chain_outline_free(chain_outline *outline)
{
    VEC_EACH (file, &outline->files)
        free(file->path);
    VEC_FREE(&outline->files);
}

err *chain_hot_ranges_load(const chain *members, hot_ranges *out)
{
    (void)members;
    *out = (hot_ranges){0};
    return NULL;
}

void hot_ranges_free(hot_ranges *ranges)
{
    VEC_EACH (range, ranges)
        free(range->path);
    VEC_FREE(ranges);
}
