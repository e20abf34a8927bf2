#include "recovery/instant/background.h"

#include "backup/chain/frame_feed.h"
#include "backup/chain/outline.h"

typedef struct {
    supplier *supplier;
    demand *on_demand;
    frame_feed *feed;
    atomic_bool has_failed;
} pass;

typedef struct {
    pass *pass;
    page_choice choice;
} part_job;

static void report(pass *p, err *e)
{
    if (e)
        p->has_failed = true;
    supplier_report(p->supplier, e);
}

static err *fetch_hot_range(void *context, size_t number, void *ranges)
{
    pass *p = context;
    const hot_range *range = (hot_range *)ranges + number;
    size_t file;
    TRY(cancel_check());
    return fill_map_find(&p->supplier->directory->map, range->path, &file)
               ? demand_fetch(p->on_demand, file, range->first_page,
                              (uint64_t)range->first_page + range->pages)
               : NULL;
}

/* Whatever fails here is met again, and reported, with the rest. */
static void fetch_hot_ranges(pass *p)
{
    hot_ranges ranges = {0};
    unsigned connections = archive_engine(p->supplier->archive)->size.download_connections;
    size_t affordable = archive_engine(p->supplier->archive)->size.memory / (4 * MIB);
    if (err_succeeded(chain_hot_ranges_load(&p->supplier->opened.members, &ranges)))
        err_free(run_for_each((unsigned)CLAMP(affordable, 1, 2 * connections), ranges.items, ranges.count,
                              fetch_hot_range, p));
    hot_ranges_free(&ranges);
}

static err *write_frame(void *context, size_t frame, const uint8_t *bytes)
{
    const part_job *job = context;
    return supplier_write(job->pass->supplier, &job->choice, frame, bytes);
}

/* The other parts go on. */
static err *end_part(void *context, err *outcome)
{
    part_job *job = context;
    report(job->pass, outcome);
    page_choice_free(&job->choice);
    free(job);
    return NULL;
}

static err *order_frames(void *context, chain_part *part)
{
    pass *p = context;
    part_job *job = part->attachment;
    bool *needed = mem_zeroed(part->index.frames.count, sizeof(bool));
    for (size_t frame = 0; frame < part->index.frames.count; frame++)
        needed[frame] = supplier_lacks(p->supplier, &job->choice, frame);
    return frame_feed_add(p->feed, (frame_order){part, needed, job, write_frame, end_part});
}

static void choose_pages(pass *p, const chain_file *file)
{
    for (size_t layer = 0; layer < file->layers.count; layer++) {
        chain_part *part = file->layers.items[layer].part;
        if (!part->attachment) {
            part->attachment = NEW(part_job);
            *(part_job *)part->attachment = (part_job){p, page_choice_new(part)};
        }
        page_choice_add(&((part_job *)part->attachment)->choice, file, layer);
    }
}

static err *choose_all(pass *p, chain_walk *walk)
{
    fill_directory *d = p->supplier->directory;
    for (;;) {
        const chain_file *found = NULL;
        size_t file;
        TRY(cancel_check());
        TRY(chain_walk_next(walk, &found));
        if (!found)
            return NULL;
        if (!fill_map_find(&d->map, found->entry->path, &file))
            continue;
        if (found->entry->size != d->map.entries[file].size)
            return err_new(ERR_CORRUPT, "the backup gives two different sizes for \"%s\"",
                           found->entry->path);
        if (fill_file_next_missing(&d->map, file, &(uint64_t){0}, UINT64_MAX))
            choose_pages(p, found);
    }
}

static err *fetch_rest(pass *p)
{
    const chain *members = &p->supplier->opened.members;
    uint64_t stored = 0;
    VEC_EACH (member, members)
        stored += member->backup->stored_size;
    task_group group;
    group_begin(&group);
    err *e = frame_feed_new(archive_engine(p->supplier->archive), &group, stored, &p->feed);
    if (!e) {
        chain_walk *walk = chain_walk_new(members, &group, &(part_listener){order_frames, p});
        e = choose_all(p, walk);
        chain_walk_free(walk);
        e = err_first(e, frame_feed_flush(p->feed));
    }
    e = group_end(&group, e);
    frame_feed_free(p->feed);
    return e;
}

static bool lacks_any(const fill_map *map)
{
    for (size_t file = 0; file < map->header->file_count; file++)
        if (fill_file_next_missing(map, file, &(uint64_t){0}, UINT64_MAX))
            return true;
    return false;
}

/* An empty file gets no page that would prepare it, nor does one that was complete before a reboot. */
static void prepare_rest(pass *p)
{
    fill_directory *d = p->supplier->directory;
    for (size_t file = 0; file < d->map.header->file_count && !p->has_failed; file++) {
        report(p, fill_file_error(d, file, fill_file_prepare(&d->map, file)));
        if (!p->has_failed && fill_file_next_missing(&d->map, file, &(uint64_t){0}, UINT64_MAX))
            report(p, err_new(ERR_CORRUPT, "the backup's parts lack \"%s\"", fill_map_name(&d->map, file)));
    }
}

bool background_fill(supplier *s, demand *on_demand)
{
    pass p = {s, on_demand};
    if (lacks_any(&s->directory->map)) {
        report(&p, supplier_open(s));
        if (p.has_failed)
            return false;
        fetch_hot_ranges(&p);
        report(&p, fetch_rest(&p));
    }
    prepare_rest(&p);
    return !p.has_failed;
}
