#include "backup/source/source.h"

#include <string.h>

#include "base/file.h"

void source_add(source *s, source_entry entry)
{
    VEC_PUSH(&s->entries, entry);
    s->size += entry.size;
}

void source_add_virtual(source *s, const char *path, buf *content)
{
    source_add(s, (source_entry){.path = str_copy(path),
                                 .content = content ? memcpy(NEW(buf), content, sizeof *content) : NULL,
                                 .size = content ? content->length : 0,
                                 .modified = clock_now() / MICROS_PER_SECOND,
                                 .mode = content ? 0600 : 0700,
                                 .is_directory = !content});
    if (content)
        *content = (buf){0};
}

err *source_check_size(const source_entry *entry)
{
    if (entry->size <= LARGEST_FILE)
        return NULL;
    return err_hint(err_new(ERR_INVALID, "\"%s\" has %s, and the limit for one file is 1 TiB", entry->path,
                            format_size(entry->size).text),
                    "PostgreSQL makes no such file; move it out of the data directory");
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const source_entry *)a)->path, ((const source_entry *)b)->path);
}

void source_sort(source *s)
{
    VEC_SORT(&s->entries, compare_paths);
}

source_entry *source_find(const source *s, char *path)
{
    return bsearch(&(source_entry){path}, s->entries.items, s->entries.count, sizeof(source_entry),
                   compare_paths);
}

void source_free(source *s)
{
    VEC_EACH (entry, &s->entries) {
        if (entry->content)
            buf_free(entry->content);
        free(entry->content);
        free(entry->path);
    }
    VEC_FREE(&s->entries);
    index_items_free(&s->tablespaces);
    str_replace(&s->root, NULL);
}

pool *source_reader_pool(const source *s, const engine *e)
{
    unsigned threads =
        MAX(e->size.jobs, (unsigned)MIN(s->readers, engine_share(e, SHARE_SOURCE_READERS) / MIB));
    return pool_new(threads, 2 * (size_t)threads);
}

err *source_open(const source *s, const source_entry *entry, source_file **out)
{
    source_file *file = NEW(source_file);
    *file = (source_file){s, entry, path_join(s->root, entry->path), entry->size, -1};
    err *e = entry->content ? NULL : s->driver->open(file);
    if (e)
        source_close(file);
    else
        *out = file;
    return e;
}

err *source_read(const source_file *file, uint64_t offset, void *into, size_t length)
{
    if (file->source->rate)
        TRY(throttle_pay(file->source->rate, length));
    if (!file->entry->content)
        return file->source->driver->read(file, offset, into, length);
    memcpy(into, file->entry->content->data + offset, length);
    return NULL;
}

void source_close(source_file *file)
{
    if (!file->entry->content)
        file->source->driver->close(file);
    free(file->full_path);
    free(file);
}
