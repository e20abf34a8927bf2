#include "upkeep/mirror/rewrite.h"

#include "backup/catalog/permanence.h"
#include "backup/format/layout.h"
#include "backup/format/relation_names.h"
#include "backup/format/sealed.h"
#include "backup/push/chain_lock.h"
#include "backup/push/part_upload.h"
#include "backup/push/unfinished_backup.h"
#include "base/log.h"
#include "storage/upload.h"

#define PARTS_AT_ONCE 2
#define MAGIC_SIZE 8
#define OUTLINE_OBJECT_LIMIT GIB

typedef struct {
    const copy_pair *pair;
    const backup_info *original;
    chain_member source;
    backup_info backup; /* as it will be */
    index_seal parent;  /* as it is there */
    unfinished_backup unfinished;
} rewriting;

/* Cuts a part's compressed stream into its frames again. */
typedef struct {
    const part_index *original;
    part_upload *upload;
    size_t frame;
    buf pending;
} framer;

static err *take_compressed(void *context, const void *data, size_t length)
{
    framer *f = context;
    if (f->original->frames.count == 0)
        return part_upload_bytes(f->upload, data, length);
    for (wire in = {data, length}; in.left > 0; f->frame++) {
        if (f->frame == f->original->frames.count)
            return err_new(ERR_CORRUPT, "it is longer than its index says");
        const index_frame *frame = &f->original->frames.items[f->frame];
        if (!wire_gather(&in, &f->pending, frame->stored_size))
            break;
        TRY(part_upload_frame(f->upload, buf_take(&f->pending), frame->stored_size, frame->size));
    }
    return NULL;
}

static err *refuse_unless_sound(const archive *a, const char *key, const content_verdict *verdict)
{
    if (content_is_bad(verdict))
        return err_new(ERR_CORRUPT, "%s", verdict->problem);
    return verdict->state != CONTENT_NEEDS_KEY
               ? NULL
               : err_new(ERR_KEY, "%s/%s needs a key that is not set", archive_location(a), key);
}

static err *stream_part(const rewriting *r, const char *key, framer *f)
{
    archive *from = r->pair->from;
    content_verdict verdict = {0};
    unwrapper *plain = unwrapper_new(archive_form_in(from, CODEC_NONE), (sink){take_compressed, f});
    err *e = content_read(from, key, &(content_rules){.member = &r->source}, unwrapper_sink(plain), &verdict);
    if (!e)
        e = refuse_unless_sound(from, key, &verdict);
    if (!e)
        e = unwrapper_finish(plain);
    if (!e && f->frame < f->original->frames.count)
        e = err_new(ERR_CORRUPT, "%s is shorter than its index says", key);
    unwrapper_free(plain);
    free(verdict.problem);
    buf_free(&f->pending);
    return e;
}

static err *rewrite_part(void *context, size_t number, void *parts)
{
    rewriting *r = context;
    archive *to = r->pair->to;
    index_part *summary = (index_part *)parts + number;
    const char *name = r->backup.name;
    AUTO_FREE char *key = part_key(name, summary->name, r->source.index.codec);
    AUTO_FREE char *its_index = index_key(name, summary->name);
    AUTO_BUF buf encoded = {0};
    __attribute__((cleanup(part_index_free))) part_index original = {0}, index = {0};
    TRY(part_index_load(r->pair->from, name, summary, &original));
    framer f = {&original, part_upload_of_packed(to, &r->unfinished.group, key, summary->stored_size,
                                                 original.frames.count > 0, &index)};
    TRY(part_upload_end(f.upload, stream_part(r, key, &f), &summary->stored_size));
    index.entries = original.entries;
    index.hashes = original.hashes;
    original.entries.items = NULL;
    original.hashes.items = NULL;
    original.entries.count = original.hashes.count = 0;
    part_index_encode(&index, &encoded);
    return index_object_put(to, &r->unfinished.group, its_index, &encoded, &summary->seal);
}

/* Each of these opens with the seal of its root. A restore can do without one that is damaged. */
static err *rewrite_outline_object(rewriting *r, const char *object, index_seal *seal)
{
    AUTO_FREE char *key = index_key(r->backup.name, object);
    AUTO_BUF buf bytes = {0}, opening = {0};
    if (seal->size == 0)
        return NULL;
    err *e = index_object_get(r->pair->from, key, *seal, OUTLINE_OBJECT_LIMIT, &bytes);
    *seal = (index_seal){0};
    if (e)
        return err_ignore(ERR_NOT_FOUND, err_ignore(ERR_CORRUPT, e));
    outline_put_opening(&opening, label_of("%.*s", MAGIC_SIZE, buf_text(&bytes)).text, r->backup.index);
    if (bytes.length < opening.length)
        return NULL;
    memcpy(bytes.data, opening.data, opening.length);
    return index_object_put(r->pair->to, &r->unfinished.group, key, &bytes, seal);
}

/* Only what lies in a folder of the backup is encrypted. An index that `merge` added would no longer fit. */
static err *copy_folder(const rewriting *r, const char *object, bool changes_key)
{
    AUTO_FREE char *prefix = backup_key(r->backup.name, object);
    AUTO_LISTING store_listing objects = {0};
    AUTO_COPY_ITEMS copy_items items = {0};
    TRY(store_list(archive_store(r->pair->from), &(store_query){.prefix = prefix, .shallow = true},
                   &objects));
    VEC_EACH (listed, &objects)
        if (!text_ends_with(listed->key, "/"))
            VEC_PUSH(&items, (copy_item){listed});
    content_rules rules = {.member = &r->source, .changes_key = changes_key};
    TRY(copy_objects(r->pair, &rules, &items, PARTS_AT_ONCE, NULL));
    VEC_EACH (item, &items) {
        TRY(item->vanished ? err_new(ERR_NOT_FOUND, "it is being deleted") : NULL);
        TRY(refuse_unless_sound(r->pair->from, item->object->key, &item->verdict));
    }
    return NULL;
}

static err *put_metadata(const rewriting *r)
{
    AUTO_FREE char *key = backup_key(r->backup.name, METADATA_OBJECT);
    AUTO_BUF buf metadata = {0};
    metadata_encode(&r->backup, &metadata);
    TRY(store_create_bytes(archive_store(r->pair->to), key, metadata.data, metadata.length));
    return copy_folder(r, FILE_LIST_OBJECT, false);
}

static err *rewrite_objects(void *argument)
{
    rewriting *r = argument;
    backup_info *backup = &r->backup;
    backup_index *index = &r->unfinished.index;
    AUTO_FREE char *root_key = index_key(backup->name, NULL);
    AUTO_BUF buf root = {0};
    AUTO_RELATION_NAMES relation_names names = {0};
    uint64_t key_id = index->key_id;
    TRY(backup_index_load(r->pair->from, backup->name, r->original->index, index));
    index->key_id = key_id;
    index->parent = r->parent;
    TRY(run_for_each(PARTS_AT_ONCE, index->parts.items, index->parts.count, rewrite_part, r));
    backup->stored_size = 0;
    VEC_EACH (part, &index->parts)
        backup->stored_size += part->stored_size;
    backup_index_encode(index, &root);
    TRY(index_object_put(r->pair->to, &r->unfinished.group, root_key, &root, &backup->index));
    TRY(rewrite_outline_object(r, FILE_NAMES_OBJECT, &backup->outline.list));
    TRY(rewrite_outline_object(r, STARTUP_PACK_OBJECT, &backup->outline.pack));
    TRY(rewrite_outline_object(r, HOT_LIST_OBJECT, &backup->outline.hot));
    log_and_free(LOG_DEBUG, relation_names_load(r->pair->from, backup->name, &names));
    TRY(relation_names_put(r->pair->to, backup->name, &names));
    r->pair->totals->bytes += backup->stored_size;
    return put_metadata(r);
}

/* A backup of WAL-G's is only tars and JSON. Its sentinel is read last, since an expiry removes that first.
 */
static err *copy_foreign(void *context, const lease *own)
{
    const rewriting *r = context;
    AUTO_FREE char *key = sentinel_key(r->backup.name), *folder = backup_key(r->backup.name, "");
    AUTO_BUF buf sentinel = {0};
    bool exists = false;
    TRY(store_exists(archive_store(r->pair->to), key, &exists));
    if (exists)
        return NULL;
    TRY(store_remove_under(archive_store(r->pair->to), folder));
    TRY(copy_folder(r, PARTS_FOLDER, true));
    TRY(copy_folder(r, "", false));
    TRY(store_get(archive_store(r->pair->from), key, SENTINEL_LIMIT, &sentinel));
    TRY(lease_check(own));
    return store_create_bytes(archive_store(r->pair->to), key, sentinel.data, sentinel.length);
}

static err *rewrite_own(rewriting *r, const backup_info *parent)
{
    AUTO_BACKUP_INFO backup_info existing = {0};
    chain_member member = {parent};
    const chain builds_on = {&member, parent != NULL};
    if (parent && !parent->has_index)
        return err_new(ERR_CORRUPT, "its parent is WAL-G's, and has no index under the other key");
    r->parent = parent ? parent->index : (index_seal){0};
    TRY(err_ignore(ERR_NOT_FOUND, backup_is_permanent(r->pair->from, r->backup.name, &r->backup.permanent)));
    TRY(backup_index_load(r->pair->from, r->backup.name, r->original->index, &r->source.index));
    r->unfinished = (unfinished_backup){r->pair->to, &r->backup, &builds_on};
    err *e = unfinished_claim(&r->unfinished, &existing);
    if (!e && existing.name && !text_equal(existing.name, r->backup.name))
        e = err_new(ERR_CORRUPT, "backup %s starts in the same segment there", existing.name);
    if (!e && !existing.name)
        e = unfinished_write(&r->unfinished, rewrite_objects, r);
    unfinished_end(&r->unfinished);
    return e;
}

static err *rewrite(rewriting *r, uint32_t segment_size)
{
    AUTO_CATALOG catalog there = {0};
    const backup_info *original = r->original;
    lease *claim = NULL;
    TRY(original->parent ? catalog_load(r->pair->to, &there) : NULL);
    const backup_info *parent = original->parent ? catalog_find(&there, original->parent) : NULL;
    if (original->parent && (!parent || parent->start != original->parent_start))
        return err_new(ERR_NOT_FOUND, "its parent %s is not there", original->parent);
    if (original->is_foreign) {
        TRY(lease_acquire(r->pair->to, original->name, original->parent, &claim));
        TRY(lease_work_under(claim, copy_foreign, r));
    } else {
        TRY(rewrite_own(r, parent));
    }
    log_info("copied backup %s, under the key of %s", original->name, archive_location(r->pair->to));
    r->pair->totals->backups++;
    return chain_lock_extend_late(r->pair->to, parent ? &there : NULL, &r->backup, segment_size);
}

err *rewrite_backup(const copy_pair *pair, const char *name, uint32_t segment_size)
{
    AUTO_BACKUP_INFO backup_info original = {0};
    TRY(catalog_get(pair->from, name, &original));
    rewriting r = {pair, &original, {&original}, backup_info_copy(&original)};
    r.backup.home = pair->to;
    err *e = rewrite(&r, segment_size);
    backup_index_free(&r.source.index);
    backup_info_free(&r.backup);
    return e;
}
