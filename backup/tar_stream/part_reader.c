#include "backup/tar_stream/part_reader.h"

#include "backup/format/layout.h"
#include "backup/format/tar_reader.h"
#include "base/file.h"
#include "postgres/control.h"
#include "storage/download.h"

#define INCREMENT_MAGIC "wi1\x55"
#define INCREMENT_OPENING 16
/* WAL-G ends a part with the file that takes it past 1 GiB, unless it is told otherwise. */
#define USUAL_PART_BOUND (4 * GIB)

typedef struct {
    const part_reading *job;
    tar_reader *tar;
    unwrapper *unwrapper;
    chain_part *hashes;        /* the index that the last file was found in */
    size_t cursor;             /* in its entries */
    hasher *hasher;            /* for `file.content` */
    uint64_t content, headers; /* bytes that its entries have declared, and all other bytes so far */

    /* The file being taken. */
    bool is_taken;
    streamed_file file;
    uint64_t entry_size;
    buf opening; /* of an increment, with its blocks' numbers */
    size_t opening_size;
    const index_entry *indexed;
    void *handle;
    size_t slot;         /* of the next page */
    uint64_t pages_left; /* in bytes */
    buf page;            /* that came in pieces */
} part_reader;

/* Our backups have one index for each tar. An adopted backup's indexes are divided by path instead. */
static size_t index_holding(const part_reader *r, const char *path)
{
    const chain_member *member = r->job->member;
    const char *stem = !member->backup->is_foreign      ? path_base(r->job->part->key)
                       : text_equal(path, CONTROL_PATH) ? CONTROL_PART "."
                       : path_is_label(path)            ? LABEL_PART "."
                                                        : NULL;
    size_t number = 0;
    for (size_t i = 0; i < member->index.parts.count; i++) {
        const index_part *part = &member->index.parts.items[i];
        if (stem ? text_starts_with(stem, part->name) && stem[strlen(part->name)] == '.'
                 : part_holds_data(part->name) && strcmp(part->first_path, path) <= 0)
            number = i;
    }
    return number;
}

/* Files come roughly in the index's order. */
static err *find_in_index(part_reader *r)
{
    const chain_member *member = r->job->member;
    if (!r->hashes || member->backup->is_foreign) {
        size_t number = index_holding(r, r->file.path);
        if (r->hashes && r->hashes->summary != &member->index.parts.items[number]) {
            chain_part_release(r->hashes);
            r->hashes = NULL;
        }
        if (!r->hashes)
            TRY(chain_part_load(member, number, &r->hashes));
    }
    const part_index *index = &r->hashes->index;
    for (size_t tried = 0; tried < index->entries.count; tried++) {
        r->indexed = &index->entries.items[r->cursor++ % index->entries.count];
        if (text_equal(r->indexed->path, r->file.path) && r->indexed->size == r->file.size &&
            index_entry_stored_bytes(r->indexed) == r->pages_left)
            return NULL;
    }
    return err_new(ERR_CORRUPT, "\"%s\" does not match the index", r->file.path);
}

static void end_file(part_reader *r)
{
    if (r->handle && r->job->visitor->close)
        r->job->visitor->close(r->handle);
    r->handle = NULL;
    r->indexed = NULL;
    r->is_taken = false;
}

static err *begin_pages(part_reader *r)
{
    const file_visitor *visitor = r->job->visitor;
    r->slot = 0;
    r->pages_left = r->entry_size - r->opening_size;
    if (r->file.size > LARGEST_FILE)
        return err_new(ERR_CORRUPT, "\"%s\" is said to exceed 1 TiB", r->file.path);
    if (r->job->member->backup->has_index)
        TRY(find_in_index(r));
    if (visitor->open)
        TRY(visitor->open(visitor->context, &r->file, &r->handle));
    if (r->pages_left == 0)
        end_file(r);
    return NULL;
}

static size_t block_of(const part_reader *r, size_t slot)
{
    return r->file.is_increment ? load_u32(r->opening.data + INCREMENT_OPENING + slot * sizeof(uint32_t))
                                : slot;
}

static err *malformed_increment(const part_reader *r)
{
    return err_new(ERR_CORRUPT, "\"%s\" is not a sound increment", r->file.path);
}

/*
 * An increment opens with its magic, size and page count, and then the block numbers. Called once the first
 * three have come, and again once the numbers have.
 */
static err *read_opening(part_reader *r)
{
    uint64_t count = load_u32(r->opening.data + 12);
    r->file.size = load_u64(r->opening.data + 4);
    if (!text_starts_with(r->opening.data, INCREMENT_MAGIC) || r->file.size > LARGEST_FILE ||
        count > LARGEST_FILE / HASHED_PAGE ||
        r->entry_size != INCREMENT_OPENING + count * (sizeof(uint32_t) + HASHED_PAGE))
        return malformed_increment(r);
    r->opening_size = INCREMENT_OPENING + count * sizeof(uint32_t);
    if (r->opening.length < r->opening_size)
        return NULL;
    for (size_t slot = 1; slot < count; slot++)
        if (block_of(r, slot) <= block_of(r, slot - 1))
            return malformed_increment(r);
    /* WAL-G notes the size first, and then also takes the pages that the file has grown by. */
    if (count > 0)
        r->file.size = MAX(r->file.size, (block_of(r, count - 1) + 1) * HASHED_PAGE);
    TRY(begin_pages(r));
    for (size_t slot = 0; r->indexed && slot < count; slot++)
        if (index_entry_block(r->indexed, slot) != block_of(r, slot))
            return malformed_increment(r);
    return NULL;
}

static err *deliver(part_reader *r, const uint8_t *bytes, size_t length)
{
    if (r->indexed)
        TRY(chain_part_check(r->hashes, r->indexed, r->slot, bytes, length));
    for (size_t at = 0, pages = 0; at < length; at += pages * HASHED_PAGE, r->slot += pages) {
        size_t first = block_of(r, r->slot);
        for (pages = 1; at + pages * HASHED_PAGE < length && block_of(r, r->slot + pages) == first + pages;)
            pages++;
        if (r->handle)
            TRY(r->job->visitor->write(r->handle, (uint64_t)first * HASHED_PAGE, bytes + at,
                                       MIN(pages * HASHED_PAGE, length - at)));
    }
    r->pages_left -= length;
    if (r->pages_left == 0)
        end_file(r);
    return NULL;
}

static void end_entry(part_reader *r)
{
    if (r->hasher)
        *r->file.content = hasher_finish(r->hasher);
    r->hasher = NULL;
    str_replace(&r->file.renamed, NULL);
}

static err *take_content(part_reader *r, wire in)
{
    if (r->hasher)
        hasher_add(r->hasher, in.at, in.left);
    while (r->is_taken && in.left > 0) {
        if (r->opening.length < r->opening_size) {
            if (wire_gather(&in, &r->opening, r->opening_size))
                TRY(read_opening(r));
            continue;
        }
        size_t whole = in.left == r->pages_left ? in.left : in.left - in.left % HASHED_PAGE;
        if (r->page.length == 0 && whole > 0) {
            TRY(deliver(r, wire_take(&in, whole), whole));
        } else if (wire_gather(&in, &r->page, MIN(HASHED_PAGE, r->pages_left))) {
            TRY(deliver(r, (const uint8_t *)r->page.data, r->page.length));
            buf_truncate(&r->page, 0);
        }
    }
    return NULL;
}

static err *take_entry(part_reader *r, const tar_event *event)
{
    const file_visitor *visitor = r->job->visitor;
    tar_entry_type type = event->kind == TAR_LINK     ? ENTRY_IS_LINK
                          : event->entry.is_directory ? ENTRY_IS_DIRECTORY
                                                      : ENTRY_IS_FILE;
    bool taken = false;
    end_entry(r);
    r->file = (streamed_file){event->entry.name, event->entry.mode, event->entry.size,
                              .had_leading_slash = event->had_leading_slash};
    TRY(r->job->admit(r->job->context, r->job->part, type, &r->file, &taken));
    r->hasher = r->file.content ? hasher_new() : NULL;
    if (!taken || type == ENTRY_IS_LINK)
        return NULL;
    if (type == ENTRY_IS_DIRECTORY)
        return visitor->directory ? visitor->directory(visitor->context, r->file.path, r->file.mode) : NULL;
    r->is_taken = true;
    r->entry_size = event->entry.size;
    r->opening_size = r->file.is_increment ? INCREMENT_OPENING : 0;
    buf_truncate(&r->opening, 0);
    if (!r->file.is_increment)
        return begin_pages(r);
    return r->entry_size < INCREMENT_OPENING ? malformed_increment(r) : NULL;
}

/* The sizes in WAL-G's sentinels are not always right, so each bound is wide enough without them. */
static err *check_expansion(const part_reader *r)
{
    const backup_info *backup = r->job->member->backup;
    uint64_t stored = r->job->part->size, stated = MAX(backup->size, backup->held_size);
    if (r->headers > 16 * MIB + 1000 * stored + 8 * KIB * r->job->listed)
        return err_new(ERR_CORRUPT, "it expands to far more entries than the backup has");
    if (r->content <= USUAL_PART_BOUND + 100 * stored || r->content / 2 <= stated)
        return NULL;
    return err_hint(err_new(ERR_CORRUPT,
                            "its %s would expand to %s, though the whole backup is said to have %s",
                            format_size(stored).text, format_size(r->content).text, format_size(stated).text),
                    "if the backup is really that large, correct UncompressedSize in its sentinel");
}

static err *take_tar(void *context, const void *data, size_t length)
{
    part_reader *r = context;
    TRY(cancel_check());
    for (wire in = {data, length}; in.left > 0;) {
        tar_event event;
        size_t before = in.left;
        TRY(tar_reader_next(r->tar, &in, &event));
        r->headers += before - in.left - event.length;
        r->content += event.entry.size;
        TRY(check_expansion(r));
        if (event.kind == TAR_CONTENT)
            TRY(take_content(r, (wire){event.data, event.length}));
        else if (event.kind != TAR_NEEDS_INPUT)
            TRY(take_entry(r, &event));
    }
    return NULL;
}

static err *take_stored(void *context, const void *data, size_t length)
{
    part_reader *r = context;
    if (r->job->bar)
        progress_add(r->job->bar, length);
    return sink_write(unwrapper_sink(r->unwrapper), data, length);
}

err *part_read(const part_reading *reading)
{
    archive *a = reading->member->backup->home;
    const char *key = reading->part->key;
    part_reader r = {reading, tar_reader_new()};
    r.unwrapper = unwrapper_new(archive_form_in(a, codec_of_key(key)), (sink){take_tar, &r});
    err *e = download_object(archive_engine(a), archive_store(a), key, (sink){take_stored, &r});
    if (!e)
        e = unwrapper_finish(r.unwrapper);
    if (!e)
        e = tar_reader_end(r.tar, false);
    if (reading->key_id)
        *reading->key_id = unwrapper_key_id(r.unwrapper);
    end_file(&r);
    end_entry(&r);
    if (r.hashes)
        chain_part_release(r.hashes);
    unwrapper_free(r.unwrapper);
    tar_reader_free(r.tar);
    buf_free(&r.opening);
    buf_free(&r.page);
    return err_object(e) ? e : store_name_object(archive_store(a), key, e);
}
