#include "backup/push/packer.h"

#include <limits.h>
#include <string.h>

#include "backup/format/layout.h"
#include "backup/format/tar.h"
#include "backup/push/slices.h"
#include "base/wire.h"

typedef struct {
    const packer_job *job;
    const char *part_name;
    stream_source *stream; /* NULL where files are opened */
    slice_ring *slices;
    open_part *part;
    VEC(open_part *) parts;
} packer;

static err *make_room(packer *p, size_t length)
{
    return slice_ring_make_room(p->slices, p->part, length);
}

static void end_part(packer *p)
{
    if (p->part)
        slice_ring_end_part(p->slices);
    p->part = NULL;
}

static void choose_part(packer *p, const char *path, uint64_t size)
{
    uint64_t limit = p->job->part_size;
    if (p->part && !p->part_name &&
        (p->part->stream_size >= limit || p->part->index.entries.count >= PART_ENTRIES || size > limit))
        end_part(p);
    if (p->part)
        return;
    p->part = NEW(open_part);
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
    memcpy(slice_ring_extend(p->slices, header.length), header.data, header.length);
    return NULL;
}

static void add_padding(packer *p, uint64_t length)
{
    size_t padding = round_up(length, TAR_BLOCK) - length;
    memset(slice_ring_extend(p->slices, padding), 0, padding);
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
        uint8_t *bytes =
            slice_ring_add_span(p->slices, file, offset, length, file && offset + length == size);
        if (p->stream)
            TRY(stream_source_read(p->stream, bytes, length));
    }
    add_padding(p, size);
    return NULL;
}

static err *add_bytes(packer *p, const buf *bytes)
{
    for (size_t at = 0; at < bytes->length; at += SLICE_SIZE) {
        size_t length = MIN(bytes->length - at, SLICE_SIZE);
        TRY(make_room(p, length));
        memcpy(slice_ring_extend(p->slices, length), bytes->data + at, length);
    }
    return NULL;
}

static err *add_pages(packer *p, source_file *file, const uint32_t *blocks, size_t count)
{
    for (size_t first = 0, end = 0; first < count; first = end) {
        TRY(make_room(p, HASHED_PAGE));
        size_t room = slice_ring_room(p->slices) / HASHED_PAGE;
        for (end = first + 1; end < count && end - first < room && blocks[end] == blocks[end - 1] + 1;)
            end++;
        slice_ring_add_span(p->slices, file, (uint64_t)blocks[first] * HASHED_PAGE,
                            (end - first) * HASHED_PAGE, end == count);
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

/* A file is opened just before it is sliced, so its size and bytes belong together even if it is replaced. */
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
        slice_ring_keep_open(p->slices, file);
    } else {
        source_close(file);
        file = NULL;
    }
    return is_increment ? add_increment(p, entry, file, change) : add_whole(p, entry, file);
}

static err *packer_end(packer *p)
{
    if (!cancel_requested())
        end_part(p);
    slice_ring_free(p->slices);
    VEC_EACH (each, &p->parts) {
        if ((*each)->upload)
            err_free(part_upload_end((*each)->upload, err_new(ERR_CANCELLED, "stopped"), &(uint64_t){0}));
        part_index_free(&(*each)->index);
        free((*each)->summary.name);
        free((*each)->summary.first_path);
        free(*each);
    }
    VEC_FREE(&p->parts);
    return cancel_check();
}

err *pack_source(const packer_job *job, source *files, const change_list *changes, const char *part_name)
{
    static const file_change whole = {ENTRY_WHOLE};
    packer p = {.job = job, .part_name = part_name};
    TRY(slice_ring_new(job, files, files->size, &p.slices));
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
        pack_draft_offer(outline_draft_pack(p->job->outline), entry.path, entry.size);
        TRY(add_whole(p, &entry, NULL));
    }
}

err *pack_stream(const packer_job *job, stream_source *stream, source *listed)
{
    packer p = {.job = job, .stream = stream};
    TRY(slice_ring_new(job, NULL, stream->backup.size, &p.slices));
    group_fail(job->group, add_streamed(&p, listed));
    return packer_end(&p);
}
