#include "recovery/clone/stream_copy.h"

#include "backup/unpack/output.h"
#include "base/progress.h"
#include "base/throttle.h"

#define BUFFER_SIZE (256 * KIB)

typedef struct {
    stream_source *stream;
    destination *destination;
    output_set *outputs;
    progress *progress;
    throttle rate;
    uint8_t *buffer;
} unpacker;

static err *copy_content(unpacker *u, output *out, uint64_t size)
{
    for (uint64_t offset = 0; offset < size; offset += BUFFER_SIZE) {
        size_t length = MIN(size - offset, BUFFER_SIZE);
        TRY(stream_source_read(u->stream, u->buffer, length));
        TRY(output_write(out, u->buffer, length, offset));
        TRY(throttle_pay(&u->rate, length));
        progress_add(u->progress, length);
    }
    return NULL;
}

static err *copy_entry(unpacker *u, const source_entry *entry)
{
    AUTO_FREE char *path = NULL;
    index_entry placed = {entry->path, entry->is_directory ? ENTRY_DIRECTORY : ENTRY_WHOLE, entry->mode};
    TRY(destination_place(u->destination, &placed, &path));
    if (!path)
        return NULL;
    output *out = output_new(u->outputs, path, entry->size, entry->mode, 0);
    err *e = copy_content(u, out, entry->size);
    output_release(out);
    return e;
}

static err *copy_entries(unpacker *u, clone_totals *totals)
{
    for (source_entry entry;;) {
        TRY(stream_source_next(u->stream, &entry));
        if (!entry.path)
            return NULL;
        TRY(copy_entry(u, &entry));
        totals->files += !entry.is_directory;
        totals->size += entry.size;
    }
}

err *stream_copy_files(stream_source *stream, destination *d, uint64_t max_rate, clone_totals *totals)
{
    task_group group;
    group_begin(&group);
    AUTO_FREE uint8_t *buffer = mem_alloc(BUFFER_SIZE);
    unpacker u = {
        stream, d, output_set_new(&group), progress_start("copying", stream->backup.size), THROTTLE(max_rate),
        buffer};
    err *e = group_end(&group, copy_entries(&u, totals));
    progress_end(u.progress);
    output_set_free(u.outputs);
    totals->transferred = totals->size;
    totals->connections = 1;
    return e;
}
