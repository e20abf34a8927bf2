/*
 * Encodes and decodes the index.
 *
 * The bytes come from the archive, and so are untrusted. Decoding checks every count, size, offset and path,
 * so that the code which uses an index need not.
 */
#include "backup/format/index.h"

#include "backup/format/sealed.h"
#include "base/file.h"
#include "base/text.h"

#define ROOT_MAGIC "WALCROOT"
#define PART_MAGIC "WALCPART"
/* Of databases, tablespaces or slots. */
#define MOST_ITEMS 1000000
/* The headers of the other ciphers are stored with their lengths. */
#define LIBSODIUM_HEADER_SIZE 24

void index_put_opening(buf *out, const char *magic)
{
    buf_puts(out, magic);
    wire_put(out, INDEX_FORMAT, 4);
}

err *index_open_wire(const buf *bytes, const char *magic, wire *in)
{
    *in = (wire){.at = (const uint8_t *)buf_text(bytes), .left = bytes->length};
    const uint8_t *found = wire_take(in, strlen(magic));
    uint64_t format = wire_get(in, 4);
    if (in->failed || memcmp(found, magic, strlen(magic)) != 0)
        return err_new(ERR_CORRUPT, "not an index");
    if (format != INDEX_FORMAT)
        return err_hint(err_new(ERR_INVALID, "the index has format %u", (unsigned)format), "upgrade wal-c");
    return NULL;
}

err *index_close_wire(const wire *in)
{
    return in->failed || in->left > 0 ? err_new(ERR_CORRUPT, "the index contradicts itself") : NULL;
}

bool index_allows_entry(const char *path, bool is_directory, uint64_t size)
{
    return (*path ? path_is_plain(path) : is_directory) && size <= (is_directory ? 0 : LARGEST_FILE);
}

static bool is_plain_name(const char *name)
{
    return path_is_plain(name) && !strchr(name, '/');
}

void part_index_add_frame(part_index *index, size_t stored_size, size_t size)
{
    index_frame last = index->frames.count ? *VEC_LAST(&index->frames) : (index_frame){0};
    VEC_PUSH(&index->frames, (index_frame){(uint32_t)stored_size, (uint32_t)size,
                                           last.stored_offset + last.stored_size, last.offset + last.size});
}

static void encode_cipher(const part_index *index, buf *out)
{
    wire_put(out, index->is_encrypted ? index->cipher.kind : 0, 1);
    if (!index->is_encrypted)
        return;
    if (index->cipher.kind != CIPHER_LIBSODIUM) {
        wire_put(out, index->cipher.ending, 8);
        wire_put(out, index->cipher.length, 4);
    }
    buf_append(out, index->cipher.bytes, index->cipher.length);
}

void part_index_encode(const part_index *index, buf *out)
{
    index_put_opening(out, PART_MAGIC);
    encode_cipher(index, out);
    wire_put(out, index->frames.count, 4);
    VEC_EACH (frame, &index->frames) {
        wire_put(out, frame->stored_size, 4);
        wire_put(out, frame->size, 4);
        wire_put(out, frame->nonce, index->is_encrypted ? 8 : 0);
    }
    wire_put(out, index->entries.count, 4);
    VEC_EACH (entry, &index->entries) {
        wire_put(out, entry->kind, 1);
        wire_put_text(out, entry->path);
        wire_put(out, entry->mode, 4);
        wire_put(out, entry->size, 8);
        wire_put(out, entry->offset, 8);
        if (entry->kind == ENTRY_INCREMENT) {
            wire_put(out, entry->block_count, 4);
            buf_append(out, entry->blocks, entry->block_count * sizeof(uint32_t));
        }
    }
    buf_append(out, index->hashes.items, index->hashes.count * sizeof(uint64_t));
}

static uint64_t get_count(wire *in, uint64_t most)
{
    uint64_t count = wire_get(in, 4);
    in->failed |= count > most;
    return count;
}

static void decode_cipher(wire *in, part_index *out)
{
    cipher_kind kind = (cipher_kind)wire_get(in, 1);
    if (kind == 0)
        return;
    out->cipher.ending = kind == CIPHER_LIBSODIUM ? 0 : wire_get(in, 8);
    uint64_t length = kind == CIPHER_LIBSODIUM ? LIBSODIUM_HEADER_SIZE : get_count(in, CIPHER_HEADER_LIMIT);
    in->failed |= !cipher_can_be_entered(kind);
    const uint8_t *header = wire_take(in, length);
    if (!header)
        return;
    out->is_encrypted = true;
    out->cipher.kind = kind;
    memcpy(out->cipher.bytes, header, out->cipher.length = length);
}

static void decode_frames(wire *in, part_index *out)
{
    /* Nearly every frame holds a page, whose hash follows. */
    for (uint64_t count = get_count(in, in->left / 16 + 2 * (size_t)PART_ENTRIES); count > 0 && !in->failed;
         count--) {
        uint64_t stored_size = wire_get(in, 4), size = wire_get(in, 4);
        in->failed |=
            stored_size == 0 || size == 0 || stored_size > 2 * MAX_FRAME_SIZE || size > MAX_FRAME_SIZE;
        part_index_add_frame(out, stored_size, size);
        VEC_LAST(&out->frames)->nonce = wire_get(in, out->is_encrypted ? 8 : 0);
    }
}

static void decode_blocks(wire *in, index_entry *entry)
{
    uint64_t count = wire_get(in, 4);
    const uint8_t *numbers = wire_take(in, count * sizeof(uint32_t));
    if (!numbers)
        return;
    entry->block_count = (uint32_t)count;
    entry->blocks = memcpy(mem_zeroed(count + 1, sizeof(uint32_t)), numbers, count * sizeof(uint32_t));
    in->failed |= entry->size % HASHED_PAGE != 0;
    for (size_t i = 0; i < count; i++)
        in->failed |= entry->blocks[i] >= entry->size / HASHED_PAGE ||
                      (i > 0 && entry->blocks[i] <= entry->blocks[i - 1]);
}

/* Returns how many hashes the entries have. */
static size_t decode_entries(wire *in, part_index *out)
{
    uint64_t stream_size =
        out->frames.count == 0 ? INT64_MAX : VEC_LAST(&out->frames)->offset + VEC_LAST(&out->frames)->size;
    uint64_t position = 0;
    size_t hash_count = 0, frame = 0;
    for (uint64_t count = get_count(in, PART_ENTRIES); count > 0 && !in->failed; count--) {
        uint64_t kind = wire_get(in, 1);
        index_entry entry = {.kind = (entry_kind)kind, .first_hash = hash_count};
        entry.path = wire_get_text(in);
        entry.mode = (uint32_t)wire_get(in, 4) & 0777;
        entry.size = wire_get(in, 8);
        entry.offset = wire_get(in, 8);
        if (kind == ENTRY_INCREMENT)
            decode_blocks(in, &entry);
        VEC_PUSH(&out->entries, entry);
        uint64_t stored = index_entry_stored_bytes(&entry);
        in->failed |=
            kind > ENTRY_UNCHANGED || !index_allows_entry(entry.path, kind == ENTRY_DIRECTORY, entry.size) ||
            entry.offset < position || entry.offset > stream_size || stored > stream_size - entry.offset;
        position = entry.offset + stored;
        hash_count += index_entry_pages(&entry);
        for (; frame < out->frames.count && out->frames.items[frame].offset < position; frame++) {
            uint64_t cut = out->frames.items[frame].offset;
            in->failed |= cut > entry.offset && (cut - entry.offset) % HASHED_PAGE != 0;
        }
    }
    return hash_count;
}

err *part_index_decode(const buf *bytes, part_index *out)
{
    wire in;
    *out = (part_index){0};
    TRY(index_open_wire(bytes, PART_MAGIC, &in));
    decode_cipher(&in, out);
    decode_frames(&in, out);
    size_t count = decode_entries(&in, out), size = count * sizeof(uint64_t);
    const uint8_t *hashes = wire_take(&in, size);
    if (hashes) {
        out->hashes.items = memcpy(mem_alloc(size), hashes, size);
        out->hashes.count = out->hashes.capacity = count;
    }
    return index_close_wire(&in);
}

void part_index_free(part_index *index)
{
    VEC_EACH (entry, &index->entries) {
        free(entry->path);
        free(entry->blocks);
    }
    VEC_FREE(&index->entries);
    VEC_FREE(&index->frames);
    VEC_FREE(&index->hashes);
}

static void encode_items(const index_items *items, buf *out)
{
    wire_put(out, items->count, 4);
    VEC_EACH (item, items) {
        wire_put(out, item->oid, 4);
        wire_put_text(out, item->text);
    }
}

static void decode_items(wire *in, index_items *out)
{
    for (uint64_t count = get_count(in, MOST_ITEMS); count > 0 && !in->failed; count--) {
        uint32_t oid = (uint32_t)wire_get(in, 4);
        VEC_PUSH(out, (index_item){oid, wire_get_text(in)});
    }
}

void index_items_free(index_items *items)
{
    VEC_EACH (item, items)
        free(item->text);
    VEC_FREE(items);
}

void backup_index_encode(const backup_index *index, buf *out)
{
    index_put_opening(out, ROOT_MAGIC);
    wire_put(out, index->seed, 8);
    wire_put(out, index->parent.size, 8);
    wire_put(out, index->parent.hash, 8);
    wire_put(out, index->has_checksums, 1);
    wire_put(out, index->codec, 1);
    wire_put(out, index->key_id, 8);
    wire_put_text(out, index->tablespace_folder);
    encode_items(&index->tablespaces, out);
    encode_items(&index->databases, out);
    wire_put(out, index->replication_slots.count, 4);
    VEC_EACH (slot, &index->replication_slots)
        wire_put_text(out, *slot);
    wire_put(out, index->parts.count, 4);
    VEC_EACH (part, &index->parts) {
        wire_put_text(out, part->name);
        wire_put_text(out, part->first_path);
        wire_put(out, part->stored_size, 8);
        wire_put(out, part->file_bytes, 8);
        wire_put(out, part->seal.size, 8);
        wire_put(out, part->seal.hash, 8);
    }
}

err *backup_index_decode(const buf *bytes, backup_index *out)
{
    wire in;
    *out = (backup_index){0};
    TRY(index_open_wire(bytes, ROOT_MAGIC, &in));
    out->seed = wire_get(&in, 8);
    out->parent.size = wire_get(&in, 8);
    out->parent.hash = wire_get(&in, 8);
    out->has_checksums = wire_get(&in, 1);
    uint64_t number = wire_get(&in, 1);
    in.failed |= number > CODEC_NONE;
    out->codec = in.failed ? CODEC_ZSTD : (codec)number;
    out->key_id = wire_get(&in, 8);
    out->tablespace_folder = wire_get_text(&in);
    in.failed |= !is_plain_name(out->tablespace_folder) || !text_starts_with(out->tablespace_folder, "PG_");
    decode_items(&in, &out->tablespaces);
    VEC_EACH (tablespace, &out->tablespaces)
        in.failed |= *tablespace->text != '/';
    decode_items(&in, &out->databases);
    for (uint64_t count = get_count(&in, MOST_ITEMS); count > 0 && !in.failed; count--)
        strings_add(&out->replication_slots, wire_get_text(&in));
    for (uint64_t count = wire_get(&in, 4); count > 0 && !in.failed; count--) {
        index_part part = {.name = wire_get_text(&in)};
        part.first_path = wire_get_text(&in);
        part.stored_size = wire_get(&in, 8);
        part.file_bytes = wire_get(&in, 8);
        part.seal.size = wire_get(&in, 8);
        part.seal.hash = wire_get(&in, 8);
        VEC_PUSH(&out->parts, part);
        in.failed |= !is_plain_name(part.name);
    }
    return index_close_wire(&in);
}

static void duplicate_items(const index_items *from, index_items *to)
{
    VEC_EACH (item, from)
        VEC_PUSH(to, (index_item){item->oid, str_copy(item->text)});
}

void backup_index_copy_cluster(const backup_index *from, backup_index *to)
{
    to->seed = from->seed;
    to->has_checksums = from->has_checksums;
    to->tablespace_folder = str_copy(from->tablespace_folder);
    duplicate_items(&from->tablespaces, &to->tablespaces);
    duplicate_items(&from->databases, &to->databases);
    VEC_EACH (slot, &from->replication_slots)
        strings_add(&to->replication_slots, str_copy(*slot));
}

void backup_index_free(backup_index *index)
{
    str_replace(&index->tablespace_folder, NULL);
    index_items_free(&index->tablespaces);
    index_items_free(&index->databases);
    strings_free(&index->replication_slots);
    VEC_EACH (part, &index->parts) {
        free(part->name);
        free(part->first_path);
    }
    VEC_FREE(&index->parts);
}
