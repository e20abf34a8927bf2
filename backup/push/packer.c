#include "backup/push/packer.h"

#include <limits.h>
#include <string.h>

#include "backup/format/layout.h"
#include "backup/format/tar.h"
#include "backup/push/part_upload.h"
#include "base/hash.h"
#include "base/machine.h"
#include "base/wire.h"

#define SLICE_SIZE MIB
/* A full slice of one file, its header with the longest name, and the stream's end. */
#define SLICE_CAPACITY (SLICE_SIZE + PATH_MAX + 8 * TAR_BLOCK)
/* Raw and compressed, and a share of a compressor. */
#define SLICE_MEMORY (2 * SLICE_CAPACITY + 3 * MIB / 4)

/* A reader that stops after one frame must fail rather than see a clean end, so that frame ends mid-header.
 */
#define FIRST_FRAME_SIZE (TAR_BLOCK / 2)

typedef struct {
    index_part summary;
    part_index index;
    uint64_t stream_size; /* cut into slices so far */
    uint64_t size_bound;
    part_upload *upload;
} part;

typedef struct {
    source_file *file; /* NULL if the bytes are in the slice already */
    uint64_t file_offset;
    size_t at, length; /* in the slice */
    bool closes_file;
} piece;

typedef struct {
    const packer_job *job;
    part *part;
    uint64_t offset; /* in the part's tar stream */
    bool opens_part, closes_part;
    uint8_t *bytes;
    size_t length;
    VEC(piece) pieces;

    /* What the CPU thread makes of it. */
    VEC(uint64_t) hashes;
    struct {
        void *block;
        size_t stored_size, size;
    } frames[2];
    size_t frame_count;
    latch packed;
} slice;

typedef struct {
    const packer_job *job;
    const char *part_name;
    stream_source *stream; /* NULL where files are opened */
    pool *workers;
    size_t pieces_per_slice;
    slice *ring;
    size_t window, oldest, in_flight;
    slice *filling;
    part *part;
    VEC(part *) parts;
    VEC(source_file *) open_files; /* oldest first, from `closed_files` on */
    size_t closed_files;
} packer;

static err *read_piece(slice *s, const piece *p)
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
    envelope form = s->job->archive->form;
    frame_place place = {form.codec, s->offset + from, s->closes_part && to == s->length};
    TRY(frame_pack(place, form.level, s->bytes + from, to - from, &s->frames[s->frame_count].block,
                   &s->frames[s->frame_count].stored_size));
    s->frames[s->frame_count++].size = to - from;
    return NULL;
}

static err *pack_slice(slice *s)
{
    TRY(cancel_check());
    VEC_EACH (p, &s->pieces)
        TRY(read_piece(s, p));
    if (!codec_has_frames(s->job->archive->form.codec))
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

static err *store_index(const packer_job *job, part *done)
{
    AUTO_BUF buf encoded = {0}, stored = {0};
    AUTO_FREE char *key = index_key(job->backup->name, done->summary.name);
    part_index_encode(&done->index, &encoded);
    part_index_free(&done->index);
    if (!job->resumable || !part_holds_data(done->summary.name))
        return index_object_put(job->archive, job->group, key, &encoded, &done->summary.seal);
    TRY(index_object_pack(job->archive, key, &encoded, &done->summary.seal, &stored));
    part_upload_add_receipt(done->upload, key, &stored);
    return NULL;
}

static err *close_part(const packer_job *job, part *done)
{
    TRY(store_index(job, done));
    part_upload *ending = done->upload;
    done->upload = NULL;
    TRY(part_upload_end(ending, NULL, &done->summary.stored_size));
    job->backup->size += done->summary.file_bytes;
    job->backup->stored_size += done->summary.stored_size;
    VEC_PUSH(&job->index->parts, done->summary);
    done->summary = (index_part){0};
    return NULL;
}

static err *send_slice(packer *p, slice *s)
{
    const packer_job *job = p->job;
    TRY(cancel_check());
    if (s->opens_part) {
        AUTO_FREE char *key = part_key(job->backup->name, s->part->summary.name, job->index->codec);
        s->part->upload =
            part_upload_new(job->archive, job->group, key, s->part->size_bound, &s->part->index);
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
    VEC_EACH (done, &s->pieces) {
        if (job->progress)
            progress_add(job->progress, done->length);
        job->backup->held_size += done->length;
        if (done->closes_file)
            source_close(p->open_files.items[p->closed_files++]);
    }
    return s->closes_part ? close_part(job, s->part) : NULL;
}

/* After a failure it only waits and frees. */
static void retire_oldest(packer *p)
{
    slice *s = &p->ring[p->oldest];
    latch_wait(&s->packed);
    group_fail(p->job->group, send_slice(p, s));
    for (size_t i = 0; i < s->frame_count; i++)
        free(s->frames[i].block);
    p->oldest = (p->oldest + 1) % p->window;
    p->in_flight--;
}

static void submit_slice(packer *p)
{
    if (!p->filling)
        return;
    pool_submit(p->workers, p->job->group, slice_task, p->filling);
    p->filling = NULL;
    p->in_flight++;
}

/* Makes sure that the slice being filled can take `length` more bytes of one file. */
static err *make_room(packer *p, size_t length)
{
    if (p->filling && p->filling->length > 0 &&
        (p->filling->length + length > SLICE_SIZE || p->filling->pieces.count == p->pieces_per_slice))
        submit_slice(p);
    if (p->filling)
        return NULL;
    if (p->in_flight == p->window)
        retire_oldest(p);
    slice *s = &p->ring[(p->oldest + p->in_flight) % p->window];
    *s = (slice){.job = p->job,
                 .part = p->part,
                 .offset = p->part->stream_size,
                 .opens_part = p->part->stream_size == 0,
                 .bytes = s->bytes ? s->bytes : mem_alloc(SLICE_CAPACITY),
                 .pieces = s->pieces,
                 .hashes = s->hashes};
    s->pieces.count = s->hashes.count = 0;
    p->filling = s;
    return cancel_check();
}

static uint8_t *extend_slice(packer *p, size_t length)
{
    p->filling->length += length;
    p->part->stream_size += length;
    return p->filling->bytes + p->filling->length - length;
}

static void end_part(packer *p)
{
    if (!p->part)
        return;
    memset(extend_slice(p, TAR_END_SIZE), 0, TAR_END_SIZE);
    p->filling->closes_part = true;
    submit_slice(p);
    p->part = NULL;
}

static void choose_part(packer *p, const char *path, uint64_t size)
{
    uint64_t limit = p->job->part_size ? p->job->part_size : PART_BYTES;
    if (p->part && !p->part_name &&
        (p->part->stream_size >= limit || p->part->index.entries.count >= PART_ENTRIES || size > limit))
        end_part(p);
    if (p->part)
        return;
    p->part = NEW(part);
    VEC_PUSH(&p->parts, p->part);
    p->part->summary.name =
        p->part_name ? str_copy(p->part_name) : data_part_name(p->job->numbers_used + p->parts.count);
    p->part->summary.first_path = str_copy(path);
    p->part->size_bound = PART_BYTES + MAX(PART_BYTES, size);
}

static index_entry *list_entry(packer *p, const source_entry *entry, entry_kind kind, uint64_t size)
{
    VEC_PUSH(&p->part->index.entries,
             (index_entry){str_copy(entry->path), kind, entry->mode, size, p->part->stream_size});
    p->part->summary.file_bytes += size;
    return VEC_LAST(&p->part->index.entries);
}

/* Leaves room for the entry's first slice of bytes. */
static err *add_header(packer *p, const source_entry *entry, uint64_t length)
{
    /* WAL-G knows its two label files only without a slash, and all else only with one. */
    AUTO_FREE char *name = str_format("%s%s", text_equal(p->part_name, LABEL_PART) ? "" : "/", entry->path);
    AUTO_BUF buf header = {0};
    choose_part(p, entry->path, length);
    if (strlen(name) >= PATH_MAX)
        return err_new(ERR_INVALID, "the path \"%s\" is too long", entry->path);
    tar_append_header(&header, &(tar_entry){name, entry->is_directory, entry->mode, length, entry->modified});
    TRY(make_room(p, header.length + MIN(length, SLICE_SIZE)));
    memcpy(extend_slice(p, header.length), header.data, header.length);
    return NULL;
}

static void add_piece(packer *p, source_file *file, uint64_t offset, size_t length, bool last)
{
    VEC_PUSH(&p->filling->pieces, (piece){file, offset, p->filling->length, length, last});
    extend_slice(p, length);
}

static void add_padding(packer *p, uint64_t length)
{
    size_t padding = round_up(length, TAR_BLOCK) - length;
    memset(extend_slice(p, padding), 0, padding);
}

static err *add_whole(packer *p, const source_entry *entry, source_file *file)
{
    uint64_t size = file ? file->size : p->stream ? entry->size : 0;
    TRY(add_header(p, entry, size));
    list_entry(p, entry, entry->is_directory ? ENTRY_DIRECTORY : ENTRY_WHOLE, size);
    for (uint64_t offset = 0; offset < size; offset += SLICE_SIZE) {
        size_t length = MIN(size - offset, SLICE_SIZE);
        if (offset > 0)
            TRY(make_room(p, length));
        if (p->stream)
            TRY(stream_source_read(p->stream, p->filling->bytes + p->filling->length, length));
        add_piece(p, file, offset, length, file && offset + length == size);
    }
    add_padding(p, size);
    return NULL;
}

static err *add_bytes(packer *p, const buf *bytes)
{
    for (size_t at = 0; at < bytes->length; at += SLICE_SIZE) {
        size_t length = MIN(bytes->length - at, SLICE_SIZE);
        TRY(make_room(p, length));
        memcpy(extend_slice(p, length), bytes->data + at, length);
    }
    return NULL;
}

static err *add_pages(packer *p, source_file *file, const uint32_t *blocks, size_t count)
{
    for (size_t first = 0, end = 0; first < count; first = end) {
        TRY(make_room(p, HASHED_PAGE));
        size_t room = (SLICE_SIZE - p->filling->length) / HASHED_PAGE;
        for (end = first + 1; end < count && end - first < room && blocks[end] == blocks[end - 1] + 1;)
            end++;
        add_piece(p, file, (uint64_t)blocks[first] * HASHED_PAGE, (end - first) * HASHED_PAGE, end == count);
    }
    return NULL;
}

/* WAL-G's "wi1": the file's size, the blocks' numbers, and their pages. */
static err *add_increment(packer *p, const source_entry *entry, source_file *file, const file_change *change)
{
    AUTO_BUF buf opening = {0};
    buf_puts(&opening, "wi1\x55");
    wire_put(&opening, change->size, 8);
    wire_put(&opening, change->page_count, 4);
    size_t blocks_at = opening.length;
    for (size_t page = 0; page < change->size / HASHED_PAGE; page++)
        if (change_has_page(change, page))
            wire_put(&opening, page, 4);
    uint64_t length = opening.length + (uint64_t)change->page_count * HASHED_PAGE;
    TRY(add_header(p, entry, length));
    TRY(add_bytes(p, &opening));
    index_entry *listed = list_entry(p, entry, ENTRY_INCREMENT, change->size);
    listed->block_count = change->page_count;
    listed->blocks = memcpy(mem_zeroed(change->page_count + 1, sizeof(uint32_t)), opening.data + blocks_at,
                            opening.length - blocks_at);
    TRY(add_pages(p, file, listed->blocks, listed->block_count));
    add_padding(p, length);
    return NULL;
}

/* A file is opened just before it is cut, so its size and all its slices are those of one incarnation. */
static err *add_entry(packer *p, const source *files, source_entry *entry, const file_change *change)
{
    if (entry->resumed)
        end_part(p);
    if (entry->vanished || entry->resumed)
        return NULL;
    if (entry->is_directory)
        return add_whole(p, entry, NULL);
    if (change->kind == ENTRY_UNCHANGED) {
        choose_part(p, entry->path, 0);
        list_entry(p, entry, ENTRY_UNCHANGED, change->size);
        return make_room(p, 0);
    }
    bool is_increment = change->kind == ENTRY_INCREMENT;
    source_file *file = NULL;
    err *e = source_open(files, entry, &file);
    entry->vanished = err_is(e, ERR_NOT_FOUND);
    if (e)
        return err_ignore(ERR_NOT_FOUND, e);
    if ((is_increment ? change->page_count : file->size) > 0) {
        VEC_PUSH(&p->open_files, file);
    } else {
        source_close(file);
        file = NULL;
    }
    return is_increment ? add_increment(p, entry, file, change) : add_whole(p, entry, file);
}

static void packer_free(packer *p)
{
    for (size_t i = 0; i < p->window; i++) {
        free(p->ring[i].bytes);
        VEC_FREE(&p->ring[i].pieces);
        VEC_FREE(&p->ring[i].hashes);
    }
    free(p->ring);
    while (p->closed_files < p->open_files.count)
        source_close(p->open_files.items[p->closed_files++]);
    VEC_FREE(&p->open_files);
    VEC_EACH (each, &p->parts) {
        if ((*each)->upload)
            err_free(part_upload_end((*each)->upload, err_new(ERR_CANCELLED, "stopped"), &(uint64_t){0}));
        part_index_free(&(*each)->index);
        free((*each)->summary.name);
        free((*each)->summary.first_path);
        free(*each);
    }
    VEC_FREE(&p->parts);
}

/* `readers` is the source's, and `size` may be an estimate. */
static err *packer_begin(packer *p, unsigned readers, uint64_t size)
{
    engine *e = p->job->archive->engine;
    p->window = 2 * (size_t)e->size.jobs;
    /* Slices that wait for a distant source get threads of their own, and leave room for uploads. */
    if (readers > 0)
        p->window = MAX(p->window, MIN(readers + e->size.jobs, e->size.memory / 3 / SLICE_MEMORY));
    p->window = MIN(p->window, size / SLICE_SIZE + 1);
    TRY(budget_take(e->memory, p->window * SLICE_MEMORY));
    p->workers = readers > 0 ? pool_new((unsigned)p->window, 0) : e->cpu;
    p->ring = mem_zeroed(p->window, sizeof(slice));
    p->pieces_per_slice = CLAMP(machine_raise_file_limit() / 4 / p->window, 1, 256);
    return NULL;
}

static err *packer_end(packer *p)
{
    engine *e = p->job->archive->engine;
    if (!cancel_requested())
        end_part(p);
    while (p->in_flight > 0)
        retire_oldest(p);
    if (p->workers != e->cpu)
        pool_free(p->workers);
    packer_free(p);
    budget_return(e->memory, p->window * SLICE_MEMORY);
    return cancel_check();
}

err *pack_source(const packer_job *job, source *files, const change_list *changes, const char *part_name)
{
    static const file_change whole = {ENTRY_WHOLE};
    packer p = {.job = job, .part_name = part_name};
    TRY(packer_begin(&p, files->readers, files->size));
    for (size_t i = 0; i < files->entries.count && !cancel_requested(); i++)
        group_fail(job->group,
                   add_entry(&p, files, &files->entries.items[i], changes ? &changes->files[i] : &whole));
    return packer_end(&p);
}

static err *add_streamed(packer *p, source *listed)
{
    for (source_entry entry;;) {
        TRY(stream_source_next(p->stream, &entry));
        if (!entry.path)
            return NULL;
        entry.path = str_copy(entry.path);
        source_add(listed, entry);
        TRY(add_whole(p, &entry, NULL));
    }
}

err *pack_stream(const packer_job *job, stream_source *stream, source *listed)
{
    packer p = {.job = job, .stream = stream};
    TRY(packer_begin(&p, 0, stream->backup.size));
    group_fail(job->group, add_streamed(&p, listed));
    return packer_end(&p);
}
