#include "backup/format/startup_pack.h"

#include <limits.h>

#include "backup/format/layout.h"
#include "backup/format/sealed.h"
#include "base/hash.h"

#define MAGIC "WALCPACK"
#define OBJECT_LIMIT (PACK_MOST_BYTES + PACK_MOST_FILES * (uint64_t)(PATH_MAX + 32))

static size_t page_length(uint64_t size, size_t page)
{
    return MIN(size - page * HASHED_PAGE, HASHED_PAGE);
}

/* NULL unless the base's file has this page, with this length. */
static const uint8_t *page_in_base(const packed_file *file, size_t page, size_t length)
{
    bool has_it = file && page * HASHED_PAGE < file->size && page_length(file->size, page) == length;
    return has_it ? file->pages + page * HASHED_PAGE : NULL;
}

static bool must_store(const uint8_t *content, size_t size, size_t page, const packed_file *in_base)
{
    const uint8_t *old = page_in_base(in_base, page, page_length(size, page));
    return !old || memcmp(old, content + page * HASHED_PAGE, page_length(size, page)) != 0;
}

void startup_pack_begin(index_seal root, buf *out)
{
    outline_put_opening(out, MAGIC, root);
}

void startup_pack_add(const char *path, const uint8_t *content, size_t size, const startup_pack *base,
                      buf *out)
{
    const packed_file *in_base = base ? startup_pack_find(base, path) : NULL;
    size_t pages = divide_up(size, HASHED_PAGE);
    wire_put_text(out, path);
    wire_put(out, size, 8);
    wire_put(out, hash64(content, size, 0), 8);
    size_t flags_at = out->length;
    for (size_t page = 0; page < pages; page++)
        wire_put(out, must_store(content, size, page, in_base), 1);
    for (size_t page = 0; page < pages; page++)
        if (out->data[flags_at + page])
            buf_append(out, content + page * HASHED_PAGE, page_length(size, page));
}

size_t startup_pack_cost(const char *path, const uint8_t *content, size_t size, const startup_pack *base)
{
    const packed_file *in_base = startup_pack_find(base, path);
    size_t cost = 0;
    for (size_t page = 0; page * HASHED_PAGE < size; page++)
        cost += must_store(content, size, page, in_base) ? page_length(size, page) : 0;
    return cost;
}

static uint64_t stored_bytes(const packed_file *file)
{
    uint64_t stored = 0;
    for (size_t page = 0; page * HASHED_PAGE < file->size; page++)
        stored += file->is_stored[page] ? page_length(file->size, page) : 0;
    return stored;
}

err *startup_pack_decode(index_seal root, startup_pack *pack)
{
    wire in;
    uint64_t total = 0;
    TRY(outline_open_wire(&pack->bytes, MAGIC, root, &in));
    while (in.left > 0 && !in.failed) {
        packed_file file = {wire_get_text(&in)};
        file.size = wire_get(&in, 8);
        file.hash = wire_get(&in, 8);
        total += file.size;
        in.failed |= file.size == 0 || file.size > PACK_LARGEST_FILE || total > PACK_MOST_BYTES ||
                     pack->files.count == PACK_MOST_FILES ||
                     (pack->files.count > 0 && strcmp(VEC_LAST(&pack->files)->path, file.path) >= 0);
        file.is_stored = wire_take(&in, divide_up(file.size, HASHED_PAGE));
        file.pages = file.is_stored ? wire_take(&in, stored_bytes(&file)) : NULL;
        VEC_PUSH(&pack->files, file);
    }
    return index_close_wire(&in);
}

static err *check_leaves_out_nothing(const startup_pack *pack)
{
    VEC_EACH (file, &pack->files)
        if (stored_bytes(file) != file->size)
            return err_new(ERR_CORRUPT, "it lacks pages of \"%s\"", file->path);
    return NULL;
}

typedef struct {
    const backup_info *backup;
    startup_pack *pack;
    bool stands_alone;
} pack_request;

static err *load_pack(void *unused, size_t number, void *requests)
{
    (void)unused;
    const pack_request *request = (pack_request *)requests + number;
    const backup_info *backup = request->backup;
    AUTO_FREE char *key = index_key(backup->name, STARTUP_PACK_OBJECT);
    TRY(index_object_get_counting(backup->home, key, backup->outline.pack, OBJECT_LIMIT,
                                  &request->pack->bytes, &request->pack->stored_size));
    err *e = startup_pack_decode(backup->index, request->pack);
    if (!e && request->stands_alone)
        e = check_leaves_out_nothing(request->pack);
    return store_name_object(archive_store(backup->home), key, e);
}

err *startup_packs_load(const backup_info *backup, const backup_info *base, startup_packs *out)
{
    pack_request requests[] = {{backup, &out->own, !base}, {base, &out->base, true}};
    *out = (startup_packs){0};
    return backup->outline.pack.size > 0 ? run_for_each(2, requests, base ? 2 : 1, load_pack, NULL) : NULL;
}

static int compare_with_path(const void *path, const void *file)
{
    return strcmp(path, ((const packed_file *)file)->path);
}

const packed_file *startup_pack_find(const startup_pack *pack, const char *path)
{
    if (pack->files.count == 0)
        return NULL;
    return bsearch(path, pack->files.items, pack->files.count, sizeof(packed_file), compare_with_path);
}

err *startup_packs_read(const startup_packs *packs, const packed_file *file, uint8_t *into)
{
    const packed_file *in_base = startup_pack_find(&packs->base, file->path);
    const uint8_t *next = file->pages;
    for (size_t page = 0; page * HASHED_PAGE < file->size; page++) {
        size_t length = page_length(file->size, page);
        const uint8_t *from = file->is_stored[page] ? next : page_in_base(in_base, page, length);
        if (!from)
            return err_new(ERR_CORRUPT, "no start-up pack holds block %zu of \"%s\"", page, file->path);
        memcpy(into + page * HASHED_PAGE, from, length);
        next += file->is_stored[page] ? length : 0;
    }
    if (hash64(into, file->size, 0) != file->hash)
        return err_new(ERR_CORRUPT, "\"%s\" in the start-up pack does not match its hash", file->path);
    return NULL;
}

static void pack_free(startup_pack *pack)
{
    VEC_EACH (file, &pack->files)
        free(file->path);
    VEC_FREE(&pack->files);
    buf_free(&pack->bytes);
}

void startup_packs_free(startup_packs *packs)
{
    pack_free(&packs->own);
    pack_free(&packs->base);
}
