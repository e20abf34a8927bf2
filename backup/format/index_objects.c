/*
 * Stores and loads the index's objects. Each is checked against its seal, the size and hash that refer to it.
 */
#include <limits.h>

#include "backup/format/layout.h"
#include "backup/format/sealed.h"
#include "base/hash.h"
#include "storage/upload.h"

/* Ample for any part of 5 GiB, which is the most that S3 copies. */
#define UNSEALED_LIMIT (32 * MIB)
/* About 400,000 parts. */
#define ROOT_LIMIT (32 * MIB)
/* Enough for the largest file. */
#define PART_LIMIT (2 * GIB)

/* Each entry may have the longest path and frames of its own; each page a hash, a number and a frame. */
static uint64_t part_limit(uint64_t file_bytes)
{
    return MIN((uint64_t)PART_ENTRIES * (PATH_MAX + 128) + file_bytes / HASHED_PAGE * 28, PART_LIMIT);
}

index_seal index_seal_of(const buf *bytes)
{
    return (index_seal){bytes->length, hash64(bytes->data, bytes->length, 0)};
}

/* The start-up pack holds pages, and so is closed to the local key. */
static envelope form_of(const archive *a, const char *key)
{
    return (envelope){CODEC_ZSTD, CODEC_DEFAULT_LEVEL, archive_keys(a),
                      .is_index = !text_ends_with(key, "/" STARTUP_PACK_OBJECT ZSTD_EXTENSION)};
}

err *index_object_pack(const archive *a, const char *key, const buf *bytes, index_seal *seal, buf *stored)
{
    uint64_t limit = text_ends_with(key, "/" ROOT_OBJECT ZSTD_EXTENSION) ? ROOT_LIMIT : PART_LIMIT;
    if (bytes->length > limit)
        return err_new(ERR_INVALID, "%s would exceed the limit of %s", key, format_size(limit).text);
    *seal = index_seal_of(bytes);
    return wrap_bytes(form_of(a, key), bytes->data, bytes->length, stored);
}

err *index_object_put(archive *a, task_group *group, const char *key, const buf *bytes, index_seal *seal)
{
    AUTO_BUF buf stored = {0};
    TRY(index_object_pack(a, key, bytes, seal, &stored));
    size_t length = stored.length;
    upload *u = upload_new(archive_engine(a), archive_store(a), group, key, length);
    return upload_end(u, upload_give(u, buf_take(&stored), length));
}

static err *unseal(envelope form, buf *packed, index_seal seal, buf *bytes)
{
    TRY(unwrap_cipher(form, packed));
    TRY(frame_unpack(LONE_ZSTD_FRAME, packed->data, packed->length, buf_extend(bytes, seal.size), seal.size));
    if (index_seal_of(bytes).hash != seal.hash)
        return err_new(ERR_CORRUPT, "it is not the one that this backup wrote");
    return NULL;
}

err *index_object_get(archive *a, const char *key, index_seal seal, uint64_t limit, buf *bytes)
{
    return index_object_get_counting(a, key, seal, limit, bytes, &(uint64_t){0});
}

err *index_object_get_counting(archive *a, const char *key, index_seal seal, uint64_t limit, buf *bytes,
                               uint64_t *stored_size)
{
    AUTO_BUF buf packed = {0};
    if (seal.size > limit)
        return err_about(err_new(ERR_CORRUPT, "%s/%s is said to hold %s, and the limit is %s",
                                 archive_location(a), key, format_size(seal.size).text,
                                 format_size(limit).text),
                         key);
    TRY(store_get(archive_store(a), key, envelope_bound(seal.size), &packed));
    *stored_size = packed.length;
    return store_name_object(archive_store(a), key, unseal(form_of(a, key), &packed, seal, bytes));
}

err *backup_index_load(archive *a, const char *backup, index_seal seal, backup_index *out)
{
    AUTO_FREE char *key = index_key(backup, NULL);
    AUTO_BUF buf bytes = {0};
    TRY(index_object_get(a, key, seal, ROOT_LIMIT, &bytes));
    return store_name_object(archive_store(a), key, backup_index_decode(&bytes, out));
}

err *part_index_load(archive *a, const char *backup, const index_part *part, part_index *out)
{
    AUTO_FREE char *key = index_key(backup, part->name);
    AUTO_BUF buf bytes = {0};
    TRY(index_object_get(a, key, part->seal, part_limit(part->file_bytes), &bytes));
    return store_name_object(archive_store(a), key, part_index_decode(&bytes, out));
}

err *part_index_load_unsealed(archive *a, const char *backup, index_part *part, part_index *out)
{
    AUTO_FREE char *key = index_key(backup, part->name);
    AUTO_BUF buf packed = {0}, bytes = {0};
    collector bounded = {&bytes, UNSEALED_LIMIT};
    TRY(store_get(archive_store(a), key, UNSEALED_LIMIT, &packed));
    err *e = unwrap_bytes(form_of(a, key), &packed, collector_sink(&bounded));
    part->seal = index_seal_of(&bytes);
    return store_name_object(archive_store(a), key, e ? e : part_index_decode(&bytes, out));
}
