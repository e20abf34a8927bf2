#include "backup/unpack/part_writer.h"

#include <fcntl.h>

#include "base/file.h"

typedef struct {
    output *out; /* NULL if nothing is assigned, or once released */
    atomic_size_t frames_left;
} target;

struct part_writer {
    const chain_part *part;
    progress *bar;
    target *targets; /* one per entry */
    bool *assigned;  /* one per stored page */
};

part_writer *part_writer_new(const chain_part *part, progress *bar)
{
    part_writer *w = NEW(part_writer);
    *w = (part_writer){part, bar, mem_zeroed(part->index.entries.count + 1, sizeof(target)),
                       mem_zeroed(part->index.hashes.count + 1, sizeof(bool))};
    return w;
}

static target *target_of(const part_writer *w, const index_entry *entry)
{
    return &w->targets[entry - w->part->index.entries.items];
}

void part_writer_assign(part_writer *w, const chain_file *file, size_t layer, output *out)
{
    const index_entry *entry = file->layers.items[layer].entry;
    size_t pages = divide_up(file->entry->size, HASHED_PAGE);
    target_of(w, entry)->out = out;
    for (size_t slot = 0, stored = index_entry_pages(entry); slot < stored; slot++) {
        size_t page = index_entry_block(entry, slot);
        w->assigned[entry->first_hash + slot] = page < pages && file->origins[page].layer == layer;
    }
}

/* Steps through the assigned pages of an extent, by runs that are consecutive in their file. */
static bool next_run(const part_writer *w, const index_extent *extent, index_extent *run)
{
    const index_entry *entry = extent->entry;
    const bool *assigned = &w->assigned[entry->first_hash];
    size_t end = extent->slot + divide_up(extent->length, HASHED_PAGE);
    size_t first = run->entry ? run->slot + divide_up(run->length, HASHED_PAGE) : extent->slot;
    while (first < end && !assigned[first])
        first++;
    if (first == end)
        return false;
    size_t last = first;
    while (last + 1 < end && assigned[last + 1] &&
           index_entry_block(entry, last + 1) == index_entry_block(entry, last) + 1)
        last++;
    size_t skipped = (first - extent->slot) * HASHED_PAGE;
    *run = (index_extent){entry, first, extent->at + skipped,
                          MIN((last + 1 - first) * HASHED_PAGE, extent->length - skipped)};
    return true;
}

/* Steps through the frame's extents that have any assigned page. */
static bool next_extent(const part_writer *w, size_t frame, index_extent *extent)
{
    while (index_next_extent(&w->part->index, frame, extent))
        if (next_run(w, extent, &(index_extent){0}))
            return true;
    return false;
}

static uint64_t file_offset(const index_extent *run)
{
    return (uint64_t)index_entry_block(run->entry, run->slot) * HASHED_PAGE;
}

bool part_writer_wants(const part_writer *w, size_t frame)
{
    return next_extent(w, frame, &(index_extent){0});
}

/* What cannot be read is downloaded. */
static err *has_extent(const part_writer *w, const index_extent *extent, bool *has, uint64_t *kept)
{
    const char *path = output_path(target_of(w, extent->entry)->out);
    AUTO_CLOSE int fd = -1;
    AUTO_FREE uint8_t *bytes = mem_alloc(extent->length);
    TRY(err_ignore(ERR_NOT_FOUND, file_open(path, O_RDONLY | O_NOFOLLOW, &fd)));
    *has = fd >= 0;
    for (index_extent run = {0}; *has && next_run(w, extent, &run); *kept += run.length) {
        size_t got = 0;
        *has = err_succeeded(file_read_at(fd, path, bytes, run.length, file_offset(&run), &got)) &&
               got == run.length &&
               err_succeeded(chain_part_check(w->part, run.entry, run.slot, bytes, run.length));
    }
    return NULL;
}

err *part_writer_has(const part_writer *w, size_t frame, bool *has)
{
    uint64_t kept = 0;
    *has = true;
    for (index_extent extent = {0}; *has && next_extent(w, frame, &extent);)
        TRY(has_extent(w, &extent, has, &kept));
    if (*has)
        progress_add(w->bar, kept);
    return NULL;
}

static void release(target *t)
{
    if (t->out)
        output_release(t->out);
    t->out = NULL;
}

void part_writer_expect(part_writer *w, const bool *frames)
{
    for (size_t frame = 0; frame < w->part->index.frames.count; frame++)
        for (index_extent extent = {0}; frames[frame] && next_extent(w, frame, &extent);)
            target_of(w, extent.entry)->frames_left++;
    for (size_t i = 0; i < w->part->index.entries.count; i++)
        if (w->targets[i].frames_left == 0)
            release(&w->targets[i]);
}

err *part_writer_write(part_writer *w, size_t frame, const uint8_t *bytes)
{
    for (index_extent extent = {0}; next_extent(w, frame, &extent);) {
        target *t = target_of(w, extent.entry);
        for (index_extent run = {0}; next_run(w, &extent, &run);) {
            TRY(chain_part_check(w->part, run.entry, run.slot, bytes + run.at, run.length));
            TRY(output_write(t->out, bytes + run.at, run.length, file_offset(&run)));
            progress_add(w->bar, run.length);
        }
        if (--t->frames_left == 0)
            release(t);
    }
    return NULL;
}

void part_writer_free(part_writer *w)
{
    for (size_t i = 0; i < w->part->index.entries.count; i++)
        release(&w->targets[i]);
    free(w->targets);
    free(w->assigned);
    free(w);
}
