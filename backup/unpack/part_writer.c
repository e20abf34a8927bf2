#include "backup/unpack/part_writer.h"

#include <fcntl.h>

#include "backup/chain/page_choice.h"
#include "base/file.h"

typedef struct {
    output *out; /* NULL if nothing is assigned, or once released */
    atomic_size_t frames_left;
} target;

struct part_writer {
    const chain_part *part;
    progress *bar;
    target *targets; /* one per entry */
    page_choice assigned;
};

part_writer *part_writer_new(const chain_part *part, progress *bar)
{
    part_writer *w = NEW(part_writer);
    *w = (part_writer){part, bar, mem_zeroed(part->index.entries.count + 1, sizeof(target)),
                       page_choice_new(part)};
    return w;
}

static target *target_of(const part_writer *w, const index_entry *entry)
{
    return &w->targets[entry - w->part->index.entries.items];
}

void part_writer_assign(part_writer *w, const chain_file *file, size_t layer, output *out)
{
    target_of(w, file->layers.items[layer].entry)->out = out;
    page_choice_add(&w->assigned, file, layer);
}

static uint64_t file_offset(const index_extent *run)
{
    return run_first_page(run) * HASHED_PAGE;
}

bool part_writer_wants(const part_writer *w, size_t frame)
{
    return page_choice_next_extent(&w->assigned, frame, &(index_extent){0});
}

/* What cannot be read is downloaded. */
static err *has_extent(const part_writer *w, const index_extent *extent, bool *has, uint64_t *kept)
{
    const char *path = output_path(target_of(w, extent->entry)->out);
    AUTO_CLOSE int fd = -1;
    AUTO_FREE uint8_t *bytes = mem_alloc(extent->length);
    TRY(err_ignore(ERR_NOT_FOUND, file_open(path, O_RDONLY | O_NOFOLLOW, &fd)));
    *has = fd >= 0;
    for (index_extent run = {0}; *has && page_choice_next_run(&w->assigned, extent, &run);
         *kept += run.length) {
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
    for (index_extent extent = {0}; *has && page_choice_next_extent(&w->assigned, frame, &extent);)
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
        for (index_extent extent = {0};
             frames[frame] && page_choice_next_extent(&w->assigned, frame, &extent);)
            target_of(w, extent.entry)->frames_left++;
    for (size_t i = 0; i < w->part->index.entries.count; i++)
        if (w->targets[i].frames_left == 0)
            release(&w->targets[i]);
}

err *part_writer_write(part_writer *w, size_t frame, const uint8_t *bytes)
{
    for (index_extent extent = {0}; page_choice_next_extent(&w->assigned, frame, &extent);) {
        target *t = target_of(w, extent.entry);
        for (index_extent run = {0}; page_choice_next_run(&w->assigned, &extent, &run);) {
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
    page_choice_free(&w->assigned);
    free(w);
}
