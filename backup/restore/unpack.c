#include "backup/restore/unpack.h"

#include "backup/format/layout.h"
#include "backup/restore/part_writer.h"
#include "base/machine.h"
#include "storage/codec.h"
#include "storage/download.h"

#define LARGEST_RANGE (8 * MIB)
/* Writes to one file take turns, so ranges come from several parts in turn. Each holds its index meanwhile.
 */
#define MOST_PARTS_AT_ONCE 16
#define INDEXES_AHEAD 2
/* File systems commit many waiting fsyncs together. The backlog bounds the files held open. */
#define SYNC_THREADS 16
#define SYNC_BACKLOG 256

typedef struct unpacker unpacker;

typedef struct {
    unpacker *unpacker;
    const index_part *part;
    char *key;
    part_index index; /* until the writer has it */
    latch loaded;

    /* While its ranges are being requested. */
    part_writer *writer;
    bool *needed;
    size_t next_frame;
} part_job;

struct unpacker {
    const unpack_job *job;
    unpack_totals *totals;
    task_group group;
    write_context writing;
    budget *window; /* for ranges in memory */
    size_t range_size;
};

/* Consecutive frames that one request fetches. */
typedef struct {
    part_job *part;
    part_writer *writer;
    const index_frame *frames; /* all of the part's */
    size_t first, end, length;
    uint8_t *bytes;
    atomic_size_t next, unfinished;
} range;

static void range_free(range *r)
{
    free(r->bytes);
    budget_return(r->part->unpacker->window, r->length);
    part_writer_release(r->writer);
    free(r);
}

static err *write_frame(const range *r, size_t number)
{
    const index_frame *frame = &r->frames[number];
    TRY(cancel_check());
    AUTO_FREE uint8_t *bytes = mem_alloc(frame->size);
    err *e = frame_unpack(r->bytes + (frame->stored_offset - r->frames[r->first].stored_offset),
                          frame->stored_size, bytes, frame->size);
    if (!e)
        e = part_writer_write(r->writer, number, bytes);
    if (!err_is(e, ERR_CORRUPT))
        return e;
    return err_wrap(e, "%s/%s, frame %zu", store_location(r->part->unpacker->job->archive->store),
                    r->part->key, number);
}

static err *frame_task(void *task)
{
    range *r = task;
    err *e = write_frame(r, r->next++);
    if (--r->unfinished == 0)
        range_free(r);
    return e;
}

static err *download_task(void *task)
{
    range *r = task;
    unpacker *u = r->part->unpacker;
    archive *a = u->job->archive;
    r->bytes = mem_alloc(r->length);
    err *e = cancel_check();
    if (!e)
        e = download_range(a->store, r->part->key, r->part->part->stored_size,
                           r->frames[r->first].stored_offset, r->length, r->bytes);
    if (e) {
        range_free(r);
        return e;
    }
    for (size_t count = r->end - r->first; count > 0; count--)
        pool_submit(a->engine->cpu, &u->group, frame_task, r);
    return NULL;
}

static void end_part(part_job *part)
{
    if (part->writer)
        part_writer_release(part->writer);
    free(part->needed);
    part->writer = NULL;
    part->needed = NULL;
}

/* Requests the part's next range. After the last, the part has no writer. */
static err *request_range(part_job *part)
{
    unpacker *u = part->unpacker;
    const part_index *index = part_writer_index(part->writer);
    size_t first = part->next_frame, length = 0;
    while (first < index->frames.count && !part->needed[first])
        first++;
    size_t end = first;
    for (; end < index->frames.count && part->needed[end] && length < u->range_size; end++)
        length += index->frames.items[end].stored_size;
    part->next_frame = end;
    if (length == 0) {
        end_part(part);
        return NULL;
    }
    TRY(cancel_check());
    TRY(budget_take(u->window, length));
    range *r = NEW(range);
    *r = (range){part, part->writer, index->frames.items, first, end, length, NULL, first, end - first};
    part_writer_hold(part->writer);
    u->totals->downloaded += length;
    pool_submit(u->job->archive->engine->downloads, &u->group, download_task, r);
    return NULL;
}

static err *compare_frame(void *writer, size_t frame, void *needed)
{
    bool has = false;
    TRY(part_writer_has(writer, frame, &has));
    ((bool *)needed)[frame] = !has;
    return NULL;
}

static err *choose_frames(part_job *part)
{
    const unpack_job *job = part->unpacker->job;
    size_t count = part_writer_index(part->writer)->frames.count;
    part->needed = mem_zeroed(count, sizeof(bool));
    for (size_t frame = 0; frame < count; frame++)
        part->needed[frame] = job->skipped->count == 0 || part_writer_wants(part->writer, frame);
    if (job->destination->reused)
        TRY(run_for_each(job->archive->engine->size.jobs, part->needed, count, compare_frame, part->writer));
    part_writer_expect(part->writer, part->needed);
    return NULL;
}

static err *place_entries(part_job *part, file_place *places)
{
    unpacker *u = part->unpacker;
    const index_frame *last = VEC_LAST(&part->index.frames);
    if (last->stored_offset + last->stored_size != part->part->stored_size)
        return err_new(ERR_CORRUPT, "the index disagrees with itself on the size of %s", part->key);
    for (size_t i = 0; i < part->index.entries.count; i++) {
        const index_entry *entry = &part->index.entries.items[i];
        TRY(destination_place(u->job->destination, entry, &places[i].path));
        places[i].hollow = !selection_wants(u->job->skipped, entry->path);
        if (places[i].hollow)
            progress_add(u->writing.progress, entry->size);
        bool written = places[i].path && !places[i].hollow;
        u->totals->files += written;
        u->totals->bytes += written ? entry->size : 0;
    }
    return NULL;
}

static err *start_part(part_job *part)
{
    latch_wait(&part->loaded);
    TRY(cancel_check());
    file_place *places = mem_zeroed(part->index.entries.count, sizeof(file_place));
    err *e = place_entries(part, places);
    part->writer = part_writer_new(&part->unpacker->writing, part->index, places);
    part->index = (part_index){0};
    return e ? e : choose_frames(part);
}

static err *load_task(void *task)
{
    part_job *part = task;
    const unpack_job *job = part->unpacker->job;
    group_fail(&part->unpacker->group, part_index_load(job->archive, job->backup, part->part, &part->index));
    latch_open(&part->loaded);
    return NULL;
}

/* Parts start in order, since one may hold the directories of the next. */
static err *request_all(unpacker *u, pool *loaders, part_job *parts, size_t count)
{
    size_t at_once = CLAMP(u->job->archive->engine->size.jobs, 2, MOST_PARTS_AT_ONCE);
    for (size_t oldest = 0, started = 0, loading = 0; oldest < count;) {
        for (; loading < MIN(count, oldest + at_once + INDEXES_AHEAD); loading++)
            pool_submit(loaders, &u->group, load_task, &parts[loading]);
        if (started < MIN(count, oldest + at_once))
            TRY(start_part(&parts[started++]));
        for (size_t i = oldest; i < started; i++)
            if (parts[i].writer)
                TRY(request_range(&parts[i]));
        while (oldest < started && !parts[oldest].writer)
            oldest++;
    }
    return NULL;
}

static err *run_parts(unpacker *u, part_job *parts, size_t count)
{
    /* On connections of their own, so that an index never queues behind data. */
    pool *loaders = pool_new(2 * INDEXES_AHEAD, 0);
    group_begin(&u->group);
    err *e = request_all(u, loaders, parts, count);
    e = group_end(&u->group, e);
    pool_free(loaders);
    if (err_is(e, ERR_CORRUPT) || err_is(e, ERR_NOT_FOUND))
        return err_hint(e, "this backup is damaged; name an older one from `wal-c backup-list`");
    return e;
}

err *unpack_backup(const unpack_job *job, unpack_totals *totals)
{
    engine *e = job->archive->engine;
    size_t count = job->index->parts.count, connections = e->size.download_connections;
    uint64_t stored = 0, bytes = 0;
    VEC_EACH (part, &job->index->parts) {
        stored += part->stored_size;
        bytes += part->file_bytes;
    }
    /* Each connection gets several ranges, so that they all end together, and half as many again wait for
     * CPU. */
    size_t available = e->size.memory - e->size.jobs * MAX_FRAME_SIZE - e->size.memory / 8;
    size_t range_size = CLAMP(MIN(stored / connections / 8, available / connections), MIB / 2, LARGEST_RANGE);
    size_t window = MIN(available, MAX(3 * connections * range_size / 2, 8 * MAX_FRAME_SIZE));
    TRY(budget_take(e->memory, window));
    uint64_t files = machine_raise_file_limit();

    *totals = (unpack_totals){0};
    unpacker u = {.job = job, .totals = totals, .window = budget_new(window), .range_size = range_size};
    u.writing = (write_context){
        job->index->seed, &u.group,
        pool_new((unsigned)CLAMP(files / 16, 1, SYNC_THREADS), CLAMP(files / 16, 1, SYNC_BACKLOG)),
        progress_start("restoring", bytes)};
    part_job *parts = mem_zeroed(count, sizeof(part_job));
    for (size_t i = 0; i < count; i++) {
        const index_part *part = &job->index->parts.items[i];
        parts[i] = (part_job){.unpacker = &u, .part = part, .key = part_key(job->backup, part->name)};
    }
    err *failure = run_parts(&u, parts, count);

    for (size_t i = 0; i < count; i++) {
        end_part(&parts[i]);
        part_index_free(&parts[i].index);
        free(parts[i].key);
    }
    free(parts);
    progress_end(u.writing.progress);
    pool_free(u.writing.syncers);
    budget_free(u.window);
    budget_return(e->memory, window);
    return failure;
}
