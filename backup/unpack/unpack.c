#include "backup/unpack/unpack.h"

#include "backup/chain/frame_feed.h"
#include "backup/unpack/part_writer.h"

typedef struct {
    const unpack_job *job;
    unpack_totals *totals;
    engine *engine;
    task_group group;
    frame_feed *feed;
    output_set *outputs;
    progress *bar;
} unpacker;

typedef struct {
    unpacker *unpacker;
    part_writer *writer;
} part_job;

static err *write_frame(void *part, size_t frame, const uint8_t *bytes)
{
    return part_writer_write(((part_job *)part)->writer, frame, bytes);
}

static err *end_part(void *context, err *outcome)
{
    part_job *part = context;
    group_fail(&part->unpacker->group, outcome);
    part_writer_free(part->writer);
    free(part);
    return NULL;
}

static err *compare_frame(void *writer, size_t frame, void *needed)
{
    bool has = false;
    TRY(part_writer_has(writer, frame, &has));
    ((bool *)needed)[frame] = !has;
    return NULL;
}

static err *order_frames(void *context, chain_part *part)
{
    unpacker *u = context;
    part_job *job = part->attachment;
    size_t count = part->index.frames.count;
    bool *needed = mem_zeroed(count, sizeof(bool));
    for (size_t frame = 0; frame < count; frame++)
        needed[frame] = part_writer_wants(job->writer, frame);
    if (u->job->destination->reused)
        group_fail(&u->group, run_for_each(u->engine->size.jobs, needed, count, compare_frame, job->writer));
    part_writer_expect(job->writer, needed);
    return frame_feed_add(u->feed, (frame_order){part, needed, job, write_frame, end_part});
}

static part_writer *writer_of(unpacker *u, chain_part *part)
{
    if (!part->attachment) {
        part_job *job = part->attachment = NEW(part_job);
        *job = (part_job){u, part_writer_new(part, u->bar)};
    }
    return ((part_job *)part->attachment)->writer;
}

/* Each member writes through an output of its own, so that no file stays open waiting for another member. */
static err *place_file(unpacker *u, const chain_file *file)
{
    const index_entry *entry = file->entry;
    AUTO_FREE char *path = NULL;
    TRY(destination_place(u->job->destination, entry, &path));
    if (!path)
        return NULL;
    bool wanted = selection_wants(u->job->skipped, entry->path);
    u->totals->files += wanted;
    u->totals->bytes += wanted ? entry->size : 0;
    if (!wanted || entry->size == 0) {
        progress_add(u->bar, entry->size);
        output_release(output_new(u->outputs, path, entry->size, entry->mode, wanted ? 0 : OUTPUT_HOLLOW));
        return NULL;
    }
    unsigned flags = file->layers.count > 1        ? OUTPUT_SCATTERED
                     : u->job->destination->reused ? 0
                                                   : OUTPUT_BULK;
    for (size_t i = 0; i < file->layers.count; i++)
        part_writer_assign(writer_of(u, file->layers.items[i].part), file, i,
                           output_new(u->outputs, path, entry->size, entry->mode, flags));
    return NULL;
}

static err *place_all(unpacker *u, chain_walk *walk)
{
    for (;;) {
        const chain_file *file = NULL;
        TRY(cancel_check());
        TRY(chain_walk_next(walk, &file));
        if (!file)
            return NULL;
        TRY(place_file(u, file));
    }
}

static err *run(unpacker *u)
{
    uint64_t stored = 0;
    VEC_EACH (member, u->job->chain)
        stored += member->backup->stored_size;
    TRY(frame_feed_new(u->engine, &u->group, stored, &u->feed));
    chain_walk *walk = chain_walk_new(u->job->chain, &u->group, &(part_listener){order_frames, u});
    group_fail(&u->group, place_all(u, walk));
    chain_walk_free(walk);
    return frame_feed_flush(u->feed);
}

err *unpack_backup(const unpack_job *job, unpack_totals *totals)
{
    const backup_info *backup = job->chain->items[0].backup;
    *totals = (unpack_totals){0};
    unpacker u = {job, totals, archive_engine(backup->home),
                  .bar = progress_start("restoring", backup->size)};
    group_begin(&u.group);
    u.outputs = output_set_new(&u.group);
    err *e = group_end(&u.group, run(&u));
    totals->downloaded = frame_feed_free(u.feed);
    output_set_free(u.outputs);
    progress_end(u.bar);
    return e;
}
