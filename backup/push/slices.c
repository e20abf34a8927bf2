#include "backup/push/slices.h"

#include <limits.h>
#include <string.h>

#include "backup/format/layout.h"
#include "backup/format/sealed.h"
#include "backup/format/tar.h"
#include "base/hash.h"
#include "base/machine.h"

/* A full slice of one file, its header with the longest name, and the stream's end. */
#define SLICE_CAPACITY (SLICE_SIZE + PATH_MAX + 8 * TAR_BLOCK)
/* Its raw bytes, its compressed bytes, and its share of a compressor. */
#define SLICE_MEMORY (2 * SLICE_CAPACITY + 3 * MIB / 4)

/*
 * A tool that decodes only a part's first frame must fail rather than see a short tar that looks whole. So
 * that frame ends in the middle of a header.
 */
#define FIRST_FRAME_SIZE (TAR_BLOCK / 2)

typedef struct {
    source_file *file; /* NULL if the bytes are in the slice already */
    uint64_t file_offset;
    size_t at, length; /* in the slice */
    bool closes_file;
    size_t entry; /* in the part's index */
} span;

typedef struct {
    const packer_job *job;
    open_part *part;
    uint64_t offset; /* in the part's tar stream */
    bool opens_part, closes_part;
    uint8_t *bytes;
    size_t length;
    VEC(span) spans;

    /* What the CPU thread makes of it. */
    VEC(uint64_t) hashes;
    struct {
        void *block;
        size_t stored_size, size;
    } frames[2];
    size_t frame_count;
    latch packed;
} slice;

struct slice_ring {
    const packer_job *job;
    pool *workers;
    size_t memory, spans_per_slice;
    slice *slices;
    size_t window, oldest, in_flight;
    slice *filling;
    VEC(source_file *) open_files; /* oldest first, from `closed_files` on */
    size_t closed_files;
};

err *slice_ring_new(const packer_job *job, const source *files, uint64_t size, slice_ring **out)
{
    engine *e = archive_engine(job->archive);
    unsigned readers = files ? files->readers : 0;
    size_t window = 2 * (size_t)e->size.jobs;
    /* Slices that wait for a distant source get threads of their own. */
    if (readers > 0)
        window =
            MAX(window, MIN(readers + e->size.jobs, engine_share(e, SHARE_DISTANT_SLICES) / SLICE_MEMORY));
    /* Uploads always keep their share, even beside a merge's frame cache. */
    size_t room = budget_unreserved(e->memory) - engine_share(e, SHARE_UPLOADS);
    window = MAX(MIN(window, MIN(size / SLICE_SIZE + 1, room / SLICE_MEMORY)), 1);
    size_t of_readers = files ? MIN(readers, window) * files->reader_memory : 0;
    size_t memory = MIN(window * SLICE_MEMORY + of_readers, room);
    TRY(budget_reserve(e->memory, memory));
    *out = NEW(slice_ring);
    **out = (slice_ring){.job = job,
                         .workers = readers > 0 ? pool_new((unsigned)window, 0) : e->cpu,
                         .memory = memory,
                         .spans_per_slice = CLAMP(machine_raise_file_limit() / 4 / window, 1, 256),
                         .slices = mem_zeroed(window, sizeof(slice)),
                         .window = window};
    return NULL;
}

static err *read_span(slice *s, const span *p)
{
    uint8_t *bytes = s->bytes + p->at;
    if (p->file) {
        TRY(source_read(p->file, p->file_offset, bytes, p->length));
        TRY(page_checker_check(s->job->checker, p->file, p->file_offset, bytes, p->length));
    }
    for (size_t at = 0; at < p->length; at += HASHED_PAGE)
        VEC_PUSH(&s->hashes, hash64(bytes + at, MIN(p->length - at, HASHED_PAGE), s->job->index->seed));
    return NULL;
}

static err *add_frame(slice *s, size_t from, size_t to)
{
    envelope form = archive_form(s->job->archive);
    frame_place place = {form.codec, s->offset + from, s->closes_part && to == s->length};
    TRY(frame_pack(place, form.level, s->bytes + from, to - from, &s->frames[s->frame_count].block,
                   &s->frames[s->frame_count].stored_size));
    s->frames[s->frame_count++].size = to - from;
    return NULL;
}

static err *pack_slice(slice *s)
{
    TRY(cancel_check());
    VEC_EACH (p, &s->spans)
        TRY(read_span(s, p));
    if (!codec_has_frames(archive_form(s->job->archive).codec))
        return NULL;
    if (s->opens_part)
        TRY(add_frame(s, 0, FIRST_FRAME_SIZE));
    return add_frame(s, s->opens_part ? FIRST_FRAME_SIZE : 0, s->length);
}

static err *slice_task(void *task)
{
    slice *s = task;
    group_fail(s->job->group, pack_slice(s));
    latch_open(&s->packed);
    return NULL;
}

static err *add_receipt(const packer_job *job, open_part *done, const char *key, const buf *encoded)
{
    AUTO_BUF buf stored = {0};
    TRY(index_object_pack(job->archive, key, encoded, &done->summary.seal, &stored));
    part_upload_add_receipt(done->upload, key, &stored);
    return NULL;
}

static void note_part(const packer_job *job, part_index *index, const buf *encoded)
{
    size_t hashes = 0;
    VEC_EACH (entry, &index->entries) {
        entry->first_hash = hashes;
        hashes += index_entry_pages(entry);
    }
    outline_draft_add_part(job->outline, index, index_seal_of(encoded));
}

static err *close_part(const packer_job *job, open_part *done)
{
    AUTO_BUF buf encoded = {0};
    AUTO_FREE char *key = index_key(job->backup->name, done->summary.name);
    TRY(part_upload_seal(done->upload));
    part_index_encode(&done->index, &encoded);
    note_part(job, &done->index, &encoded);
    part_index_free(&done->index);
    bool as_receipt = job->resumable && part_holds_data(done->summary.name);
    if (as_receipt)
        TRY(add_receipt(job, done, key, &encoded));
    part_upload *ending = done->upload;
    done->upload = NULL;
    TRY(part_upload_end(ending, NULL, &done->summary.stored_size));
    /* Only now, so that we never wait for one upload's memory while holding another's. */
    if (!as_receipt)
        TRY(index_object_put(job->archive, job->group, key, &encoded, &done->summary.seal));
    job->backup->size += done->summary.file_bytes;
    job->backup->stored_size += done->summary.stored_size;
    VEC_PUSH(&job->index->parts, done->summary);
    done->summary = (index_part){0};
    return NULL;
}

static err *send_slice(slice_ring *r, slice *s)
{
    const packer_job *job = r->job;
    TRY(cancel_check());
    if (s->opens_part) {
        AUTO_FREE char *key = part_key(job->backup->name, s->part->summary.name, job->index->codec);
        s->part->upload = part_upload_new(job->archive, job->followers, job->group, key, s->part->size_bound,
                                          &s->part->index);
    }
    VEC_EACH (hash, &s->hashes)
        VEC_PUSH(&s->part->index.hashes, *hash);
    for (size_t i = 0; i < s->frame_count; i++) {
        void *block = s->frames[i].block;
        s->frames[i].block = NULL;
        TRY(part_upload_frame(s->part->upload, block, s->frames[i].stored_size, s->frames[i].size));
    }
    if (s->frame_count == 0)
        TRY(part_upload_bytes(s->part->upload, s->bytes, s->length));
    VEC_EACH (done, &s->spans) {
        const index_entry *entry = &s->part->index.entries.items[done->entry];
        outline_draft_add_bytes(job->outline, entry->path, entry->size, done->file_offset,
                                s->bytes + done->at, done->length);
        if (job->progress)
            progress_add(job->progress, done->length);
        job->backup->held_size += done->length;
        if (done->closes_file)
            source_close(r->open_files.items[r->closed_files++]);
    }
    return s->closes_part ? close_part(job, s->part) : NULL;
}

/* After a failure it only waits and frees. */
static void retire_oldest(slice_ring *r)
{
    slice *s = &r->slices[r->oldest];
    latch_wait(&s->packed);
    group_fail(r->job->group, send_slice(r, s));
    for (size_t i = 0; i < s->frame_count; i++)
        free(s->frames[i].block);
    r->oldest = (r->oldest + 1) % r->window;
    r->in_flight--;
}

static void submit_slice(slice_ring *r)
{
    if (!r->filling)
        return;
    pool_submit(r->workers, r->job->group, slice_task, r->filling);
    r->filling = NULL;
    r->in_flight++;
}

err *slice_ring_make_room(slice_ring *r, open_part *part, size_t length)
{
    if (r->filling && r->filling->length > 0 &&
        (r->filling->length + length > SLICE_SIZE || r->filling->spans.count == r->spans_per_slice))
        submit_slice(r);
    if (r->filling)
        return NULL;
    if (r->in_flight == r->window)
        retire_oldest(r);
    slice *s = &r->slices[(r->oldest + r->in_flight) % r->window];
    *s = (slice){.job = r->job,
                 .part = part,
                 .offset = part->stream_size,
                 .opens_part = part->stream_size == 0,
                 .bytes = s->bytes ? s->bytes : mem_alloc(SLICE_CAPACITY),
                 .spans = s->spans,
                 .hashes = s->hashes};
    s->spans.count = s->hashes.count = 0;
    r->filling = s;
    return cancel_check();
}

uint8_t *slice_ring_extend(slice_ring *r, size_t length)
{
    r->filling->length += length;
    r->filling->part->stream_size += length;
    return r->filling->bytes + r->filling->length - length;
}

size_t slice_ring_room(const slice_ring *r)
{
    return SLICE_SIZE - r->filling->length;
}

void slice_ring_keep_open(slice_ring *r, source_file *file)
{
    VEC_PUSH(&r->open_files, file);
}

uint8_t *slice_ring_add_span(slice_ring *r, source_file *file, uint64_t offset, size_t length, bool last)
{
    VEC_PUSH(&r->filling->spans, (span){file, offset, r->filling->length, length, last,
                                        r->filling->part->index.entries.count - 1});
    return slice_ring_extend(r, length);
}

void slice_ring_end_part(slice_ring *r)
{
    memset(slice_ring_extend(r, TAR_END_SIZE), 0, TAR_END_SIZE);
    r->filling->closes_part = true;
    submit_slice(r);
}

void slice_ring_free(slice_ring *r)
{
    engine *e = archive_engine(r->job->archive);
    while (r->in_flight > 0)
        retire_oldest(r);
    if (r->workers != e->cpu)
        pool_free(r->workers);
    for (size_t i = 0; i < r->window; i++) {
        free(r->slices[i].bytes);
        VEC_FREE(&r->slices[i].spans);
        VEC_FREE(&r->slices[i].hashes);
    }
    free(r->slices);
    while (r->closed_files < r->open_files.count)
        source_close(r->open_files.items[r->closed_files++]);
    VEC_FREE(&r->open_files);
    budget_release(e->memory, r->memory);
    free(r);
}
