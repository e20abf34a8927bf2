#include "backup/chain/chain.h"

#include <inttypes.h>
#include <string.h>

#include "backup/format/layout.h"
#include "base/hash.h"
#include "storage/download.h"

static err *for_each_member(const chain *members, err *(*run)(void *, size_t, void *))
{
    unsigned connections = archive_engine(members->items[0].backup->home)->size.download_connections;
    return run_for_each(connections, members->items, members->count, run, NULL);
}

static err *load_root(void *unused, size_t number, void *members)
{
    (void)unused;
    chain_member *member = (chain_member *)members + number;
    const backup_info *backup = member->backup;
    return backup->has_index ? backup_index_load(backup->home, backup->name, backup->index, &member->index)
                             : NULL;
}

err *chain_open(const catalog *backups, const backup_info *newest, chain *out)
{
    backup_chain members = {0};
    err *e = catalog_chain(backups, newest, &members);
    *out = (chain){0};
    VEC_EACH (member, &members)
        VEC_PUSH(out, (chain_member){*member});
    VEC_FREE(&members);
    TRY(e);
    TRY(for_each_member(out, load_root));
    /* A name can be used again after its backup was deleted. */
    for (const chain_member *member = out->items; member < VEC_LAST(out); member++)
        if (member->backup->has_index && member[1].backup->has_index &&
            member->index.parent.hash != member[1].backup->index.hash)
            return err_new(ERR_CORRUPT, "backup %s builds on another %s than the one in the archive",
                           member->backup->name, member[1].backup->name);
    if (VEC_LAST(out)->index.parent.size > 0)
        return err_new(ERR_CORRUPT, "backup %s is incremental, but its sentinel names no parent",
                       VEC_LAST(out)->backup->name);
    return NULL;
}

void chain_free(chain *members)
{
    VEC_EACH (member, members)
        backup_index_free(&member->index);
    VEC_FREE(members);
}

err *chain_member_lacks(const chain_member *member, const char *key)
{
    return err_about(err_new(ERR_CORRUPT, "%s/%s is missing", archive_location(member->backup->home), key),
                     key);
}

/*
 * The parts of an adopted backup's index do not correspond to its tars, so only the tars' total size is
 * known.
 */
static err *check_adopted(const chain_member *member, const store_listing *stored)
{
    const backup_info *backup = member->backup;
    AUTO_FREE char *tars = backup_key(backup->name, PARTS_FOLDER);
    uint64_t size = 0;
    VEC_EACH (object, stored)
        size += text_starts_with(object->key, tars) ? object->size : 0;
    VEC_EACH (part, &member->index.parts) {
        AUTO_FREE char *key = index_key(backup->name, part->name);
        if (!store_listing_find(stored, key))
            return chain_member_lacks(member, key);
    }
    if (size >= backup->stored_size)
        return NULL;
    return err_about(
        err_new(ERR_CORRUPT, "a part in %s/%s is missing or cut short", archive_location(backup->home), tars),
        tars);
}

err *chain_member_check_objects(const chain_member *member)
{
    const char *name = member->backup->name;
    store *s = archive_store(member->backup->home);
    AUTO_FREE char *folder = backup_key(name, "");
    AUTO_LISTING store_listing stored = {0};
    TRY(store_list(s, &(store_query){.prefix = folder}, &stored));
    if (member->backup->is_foreign)
        return check_adopted(member, &stored);
    VEC_EACH (part, &member->index.parts) {
        AUTO_FREE char *key = part_key(name, part->name, member->index.codec);
        AUTO_FREE char *its_index = index_key(name, part->name);
        const store_object *found = store_listing_find(&stored, key);
        if (!found || !store_listing_find(&stored, its_index))
            return chain_member_lacks(member, found ? its_index : key);
        if (found->size != part->stored_size)
            return err_about(err_new(ERR_CORRUPT,
                                     "%s/%s has %" PRIu64 " bytes, not the %" PRIu64 " that were written",
                                     store_location(s), key, found->size, part->stored_size),
                             key);
    }
    return NULL;
}

static err *check_objects(void *unused, size_t number, void *members)
{
    (void)unused;
    return chain_member_check_objects((chain_member *)members + number);
}

err *chain_check_objects(const chain *members)
{
    return for_each_member(members, check_objects);
}

static err *check_sentinel(void *unused, size_t number, void *members)
{
    (void)unused;
    const backup_info *backup = ((chain_member *)members)[number].backup;
    AUTO_FREE char *key = sentinel_key(backup->name);
    bool exists = false;
    TRY(store_exists(archive_store(backup->home), key, &exists));
    return exists ? NULL : err_new(ERR_CONFLICT, "backup %s has just been deleted", backup->name);
}

err *chain_check_sentinels(const chain *members)
{
    return for_each_member(members, check_sentinel);
}

/* Saves memory. In an older member, an unchanged file means the same as no entry: look in the next member. */
static void forget_unchanged(part_index *index)
{
    size_t kept = 0;
    VEC_EACH (entry, &index->entries) {
        if (entry->kind == ENTRY_UNCHANGED)
            free(entry->path);
        else
            index->entries.items[kept++] = *entry;
    }
    index->entries.count = kept;
    index->entries.capacity = kept + 1;
    index->entries.items = mem_resize(index->entries.items, (kept + 1) * sizeof(index_entry));
}

static err *load_index(chain_part *part)
{
    const backup_info *backup = part->member->backup;
    TRY(cancel_check());
    TRY(part_index_load(backup->home, backup->name, part->summary, &part->index));
    if (chain_member_has_frames(part->member) &&
        !part_index_has_size(&part->index, part->summary->stored_size))
        return err_about(err_new(ERR_CORRUPT, "the index gives two different sizes for %s", part->key),
                         part->key);
    if (part->changes_only)
        forget_unchanged(&part->index);
    return NULL;
}

static err *load_task(void *task)
{
    chain_part *part = task;
    part->failure = load_index(part);
    latch_open(&part->loaded);
    chain_part_release(part);
    return NULL;
}

static chain_part *part_new(const chain_member *member, size_t number, bool changes_only)
{
    chain_part *part = NEW(chain_part);
    const index_part *summary = &member->index.parts.items[number];
    *part = (chain_part){member, summary, part_key(member->backup->name, summary->name, member->index.codec),
                         .changes_only = changes_only, .holders = 1};
    return part;
}

chain_part *chain_part_open(const chain_member *member, size_t number, bool changes_only, pool *loaders,
                            task_group *group)
{
    chain_part *part = part_new(member, number, changes_only);
    pool_submit(loaders, group, load_task, chain_part_hold(part));
    return part;
}

err *chain_part_load(const chain_member *member, size_t number, chain_part **out)
{
    *out = part_new(member, number, true);
    return load_index(*out);
}

err *chain_part_wait(chain_part *part)
{
    latch_wait(&part->loaded);
    err *e = part->failure;
    part->failure = NULL;
    return e;
}

chain_part *chain_part_hold(chain_part *part)
{
    part->holders++;
    return part;
}

void chain_part_release(chain_part *part)
{
    if (--part->holders > 0)
        return;
    err_free(part->failure);
    part_index_free(&part->index);
    free(part->key);
    free(part);
}

err *chain_part_check(const chain_part *part, const index_entry *entry, size_t slot, const uint8_t *bytes,
                      size_t length)
{
    const uint64_t *hashes = &part->index.hashes.items[entry->first_hash];
    for (size_t at = 0; at < length; at += HASHED_PAGE, slot++)
        if (hash64(bytes + at, MIN(length - at, HASHED_PAGE), part->member->index.seed) != hashes[slot])
            return err_new(ERR_CORRUPT, "block %zu of \"%s\" does not match the index",
                           index_entry_block(entry, slot), entry->path);
    return NULL;
}

static cipher_span compressed_span(const chain_part *part, size_t first, size_t end)
{
    const index_frame *frames = part->index.frames.items;
    return (cipher_span){frames[first].stored_offset, frames[end - 1].stored_offset +
                                                          frames[end - 1].stored_size -
                                                          frames[first].stored_offset};
}

/*
 * Rounded up, because freed blocks of slightly different sizes cannot be reused, which can double the heap.
 */
size_t chain_download_memory(size_t length)
{
    return length > MIB ? round_up(length, MIB) : length;
}

err *chain_part_download(const chain_part *part, size_t first, size_t end, uint8_t **packed)
{
    const archive *home = part->member->backup->home;
    const part_index *index = &part->index;
    cipher_excerpt wanted = {&index->cipher, part->member->index.key_id,
                             compressed_span(part, 0, index->frames.count).length,
                             compressed_span(part, first, end), index->frames.items[first].nonce};
    cipher_span stored = index->is_encrypted ? cipher_stored_span(&wanted) : wanted.plain;
    *packed = mem_alloc(chain_download_memory(stored.length));
    TRY(download_range(archive_store(home), part->key, part->summary->stored_size, stored.offset,
                       stored.length, *packed));
    err *e = index->is_encrypted ? cipher_open_span(archive_keys(home), &wanted, *packed) : NULL;
    return err_is(e, ERR_KEY) ? err_about(err_wrap(e, "%s", part->key), part->key)
                              : chain_part_blame(part, first, e);
}

err *chain_part_unpack(const chain_part *part, size_t number, const uint8_t *packed, uint8_t *into)
{
    const index_frame *frame = &part->index.frames.items[number];
    frame_place place = {part->member->index.codec, frame->offset, number + 1 == part->index.frames.count};
    return frame_unpack(place, packed, frame->stored_size, into, frame->size);
}

err *chain_part_blame(const chain_part *part, size_t frame, err *e)
{
    if (!err_is(e, ERR_CORRUPT))
        return e;
    return err_about(
        err_wrap(e, "%s/%s, frame %zu", archive_location(part->member->backup->home), part->key, frame),
        part->key);
}
