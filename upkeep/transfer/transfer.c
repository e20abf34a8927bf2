#include "upkeep/transfer/transfer.h"

#include <string.h>

#include "backup/catalog/catalog.h"
#include "backup/format/layout.h"
#include "base/log.h"
#include "base/path.h"
#include "storage/upload.h"
#include "wal/objects/raw_objects.h"
#include "wal/objects/sealer.h"

#define COPIED_AT_ONCE 10

typedef struct {
    const store_object *object;
    bool is_in_both;
    bool leaves; /* the source, in the end */
} item;
typedef VEC(item) items;

typedef struct {
    const transfer_request *request;
    object_copy layers;
    bool replaces; /* other content, except that of WAL and backups */
    transfer_totals *totals;
    store_listing in_source, in_target;
    items objects, sentinels;
} transfer;

static void transfer_free(transfer *t)
{
    store_listing_free(&t->in_source);
    store_listing_free(&t->in_target);
    VEC_FREE(&t->objects);
    VEC_FREE(&t->sentinels);
}
#define AUTO_TRANSFER __attribute__((cleanup(transfer_free)))

static bool is_of_cluster(const char *key)
{
    return text_starts_with(key, WAL_FOLDER) || text_starts_with(key, BACKUP_FOLDER) ||
           text_starts_with(key, OWN_FOLDER);
}

static bool changes_bytes(const transfer *t)
{
    return t->layers.decrypts || t->layers.encrypts;
}

static void add_item(transfer *t, const store_object *object, bool leaves)
{
    item next = {object, store_listing_find(&t->in_target, object->key) != NULL, leaves};
    VEC_PUSH(text_ends_with(object->key, SENTINEL_SUFFIX) ? &t->sentinels : &t->objects, next);
}

/* The same segment can be stored as different bytes, since each encryption is different. */
static err *compare(const transfer *t, const char *key, bool *is_equal)
{
    digest original, copy;
    TRY(object_digest(t->request->from, key, (object_layers){t->layers.decrypts}, &original));
    TRY(object_digest(t->request->to, key, (object_layers){t->layers.encrypts}, &copy));
    if (!digest_equal(original, copy) && text_starts_with(key, WAL_FOLDER) && !changes_bytes(t)) {
        TRY(object_digest(t->request->from, key, (object_layers){true, true}, &original));
        TRY(object_digest(t->request->to, key, (object_layers){true, true}, &copy));
    }
    *is_equal = digest_equal(original, copy);
    return NULL;
}

/* A plain read takes none of the engine's memory, for which the upload may be waiting. */
static err *stream(const transfer *t, const char *key, sink out)
{
    static const keyring no_keys;
    archive *from = t->request->from;
    if (!changes_bytes(t))
        return store_read(archive_store(from), key, 0, STORE_TO_END, out, NULL);
    sealer *s = sealer_new(t->layers.encrypts ? archive_keys(t->request->to) : &no_keys, key, out);
    err *e = object_read(from, key, (object_layers){t->layers.decrypts}, sealer_sink(s));
    if (!e)
        e = sealer_finish(s);
    sealer_free(s);
    return e;
}

static err *send_object(const transfer *t, const item *i)
{
    archive *to = t->request->to;
    task_group group;
    group_begin(&group);
    upload *u = upload_new(archive_engine(to), archive_store(to), &group, i->object->key, i->object->size);
    if (i->is_in_both)
        upload_allow_replacing(u);
    TRY(group_end(&group, upload_end(u, stream(t, i->object->key, upload_sink(u)))));
    t->totals->copied++;
    t->totals->bytes += i->object->size;
    return NULL;
}

static err *differs(const transfer *t, const char *key)
{
    return err_hint(err_new(ERR_CONFLICT, "%s and %s have different content as \"%s\"",
                            archive_location(t->request->from), archive_location(t->request->to), key),
                    "nothing has been removed; `wal-c verify` shows whether either is damaged, and "
                    "`wal-c st rm` removes the one that you do not want");
}

static err *check_one(void *context, size_t index, void *list)
{
    const transfer *t = context;
    const item *i = (const item *)list + index;
    bool is_equal = true;
    if (i->is_in_both && (!t->replaces || is_of_cluster(i->object->key)))
        TRY(compare(t, i->object->key, &is_equal));
    return is_equal ? NULL : differs(t, i->object->key);
}

static err *bring_one(void *context, size_t index, void *list)
{
    const transfer *t = context;
    const item *i = (const item *)list + index;
    bool is_equal = true;
    if (i->is_in_both && (!t->replaces || is_of_cluster(i->object->key)))
        return NULL;
    TRY(send_object(t, i));
    TRY(i->leaves ? compare(t, i->object->key, &is_equal) : NULL);
    return is_equal ? NULL : differs(t, i->object->key);
}

/* Newest first, so that an interruption leaves no backup without its parent. */
static err *remove_sentinels(transfer *t)
{
    for (size_t i = t->sentinels.count; i-- > 0;) {
        const item *sentinel = &t->sentinels.items[i];
        TRY(sentinel->leaves ? store_remove_one(archive_store(t->request->from), sentinel->object->key)
                             : NULL);
        t->totals->removed += sentinel->leaves;
    }
    return NULL;
}

static err *remove_objects(transfer *t)
{
    AUTO_STRINGS strings keys = {0};
    VEC_EACH (i, &t->objects)
        if (i->leaves)
            strings_add(&keys, str_copy(i->object->key));
    t->totals->removed += keys.count;
    return keys.count > 0 ? store_remove(archive_store(t->request->from), &keys) : NULL;
}

/* WAL and backups go only to an archive of their own cluster, or to one that then becomes that. */
static err *check_target(const transfer *t)
{
    cluster_identity cluster;
    bool has_cluster = t->sentinels.count > 0, is_established = false;
    VEC_EACH (i, &t->objects)
        has_cluster |= is_of_cluster(i->object->key);
    if (!has_cluster)
        return NULL;
    TRY(archive_owner(t->request->from, &cluster));
    TRY(archive_is_established(t->request->to, &is_established));
    cluster_identity owner = {0};
    TRY(is_established ? archive_owner(t->request->to, &owner) : NULL);
    return archive_check_owner(t->request->to, owner, cluster);
}

static err *carry_out(transfer *t)
{
    unsigned threads = t->request->concurrency;
    TRY(check_target(t));
    TRY(run_for_each(threads, t->sentinels.items, t->sentinels.count, check_one, t));
    TRY(run_for_each(threads, t->objects.items, t->objects.count, check_one, t));
    TRY(run_for_each(threads, t->objects.items, t->objects.count, bring_one, t));
    TRY(run_for_each(1, t->sentinels.items, t->sentinels.count, bring_one, t));
    TRY(remove_sentinels(t));
    return remove_objects(t);
}

/* Each object would count as present in both, and a move would then remove the only one. */
static err *refuse_same_place(const transfer_request *request)
{
    const char *from = archive_directory(request->from), *to = archive_directory(request->to);
    bool is_same = from && to ? path_is_same_place(from, to) || path_is_same(from, to)
                              : text_equal(archive_location(request->from), archive_location(request->to)) &&
                                    text_equal(store_identity(archive_store(request->from)),
                                               store_identity(archive_store(request->to)));
    return is_same
               ? err_new(ERR_INVALID, "the source and the target are both %s", archive_location(request->to))
               : NULL;
}

/* Two addresses can lead to one bucket, which only a write shows. */
static err *prove_apart(const transfer_request *request)
{
    AUTO_FREE char *key = str_format(OWN_FOLDER "transfer-%016llx", (unsigned long long)random64());
    bool is_shared = false;
    TRY(refuse_same_place(request));
    if (!request->moves || !request->overwrites)
        return NULL;
    TRY(store_create_bytes(archive_store(request->to), key, "", 0));
    err *e = store_exists(archive_store(request->from), key, &is_shared);
    TRY(err_first(e, store_remove_one(archive_store(request->to), key)));
    return is_shared ? err_new(ERR_INVALID, "%s and %s are the same place", archive_location(request->from),
                               archive_location(request->to))
                     : NULL;
}

static err *list_both(transfer *t, const char *prefix)
{
    TRY(store_list(archive_store(t->request->from), &(store_query){.prefix = prefix}, &t->in_source));
    return store_list(archive_store(t->request->to), &(store_query){.prefix = prefix}, &t->in_target);
}

err *transfer_files(const transfer_request *request, const char *key, transfer_totals *totals)
{
    AUTO_TRANSFER transfer t = {request, .replaces = true, .totals = totals};
    TRY(prove_apart(request));
    TRY(objects_named(request->from, key, &t.in_source));
    TRY(objects_named(request->to, key, &t.in_target));
    VEC_EACH (object, &t.in_source) {
        if (text_starts_with(object->key, BACKUP_FOLDER) || text_starts_with(object->key, OWN_FOLDER))
            return err_hint(err_new(ERR_INVALID, "\"%s\" cannot be transferred by itself", object->key),
                            "use `st transfer backups` and `st transfer pg-wals`, or `wal-c copy`");
        if ((request->overwrites || !store_listing_find(&t.in_target, object->key)) &&
            (request->most_files == 0 || t.objects.count < request->most_files))
            add_item(&t, object, request->moves);
    }
    return carry_out(&t);
}

static bool belongs_to(const store_object *object, const backup_info *backup)
{
    const char *rest = object->key + strlen(BACKUP_FOLDER);
    return text_starts_with(rest, backup->name) &&
           (rest[strlen(backup->name)] == '/' || text_equal(rest + strlen(backup->name), SENTINEL_SUFFIX));
}

static bool target_has(const transfer *t, const backup_info *backup)
{
    AUTO_FREE char *key = sentinel_key(backup->name);
    return store_listing_find(&t->in_target, key) != NULL;
}

static size_t count_objects(const transfer *t, const backup_info *backup)
{
    size_t count = 0;
    VEC_EACH (object, &t->in_source)
        count += belongs_to(object, backup);
    return count;
}

typedef enum { STAYS_BEHIND, IS_COPIED, IS_MOVED } fate;

static void choose_backups(const transfer *t, const catalog *backups, const char *name, fate *fates)
{
    const transfer_request *request = t->request;
    size_t chosen = 0, files = 0;
    VEC_EACH (backup, backups) {
        if ((name && !text_equal(name, backup->name)) || (!request->overwrites && target_has(t, backup)))
            continue;
        files += count_objects(t, backup);
        if ((request->most_backups && chosen++ == request->most_backups) ||
            (request->most_files && files > request->most_files))
            break;
        fates[backup - backups->items] = request->moves ? IS_MOVED : IS_COPIED;
    }
    /* A parent comes before its children in the catalog. */
    for (size_t i = backups->count; i-- > 0;) {
        const backup_info *parent = catalog_parent(backups, &backups->items[i]);
        fate *of_parent = parent ? &fates[parent - backups->items] : NULL;
        if (parent && *of_parent == IS_MOVED && fates[i] != IS_MOVED) {
            log_info("backup %s also stays in the source, where %s builds on it", parent->name,
                     backups->items[i].name);
            *of_parent = IS_COPIED;
        } else if (parent && *of_parent == STAYS_BEHIND && fates[i] != STAYS_BEHIND &&
                   !target_has(t, parent)) {
            *of_parent = IS_COPIED;
        }
    }
}

err *transfer_backups(const transfer_request *request, const char *name, transfer_totals *totals)
{
    AUTO_TRANSFER transfer t = {request, .totals = totals};
    AUTO_CATALOG catalog backups = {0};
    TRY(prove_apart(request));
    TRY(catalog_load(request->from, &backups));
    if (name && !catalog_find(&backups, name))
        return err_new(ERR_NOT_FOUND, "%s has no backup %s", archive_location(request->from), name);
    TRY(list_both(&t, BACKUP_FOLDER));
    AUTO_FREE fate *fates = mem_zeroed(backups.count + 1, sizeof(fate));
    choose_backups(&t, &backups, name, fates);
    for (size_t i = 0; i < backups.count; i++)
        VEC_EACH (object, &t.in_source)
            if (fates[i] != STAYS_BEHIND && belongs_to(object, &backups.items[i]))
                add_item(&t, object, fates[i] == IS_MOVED);
    return carry_out(&t);
}

err *transfer_copy(archive *from, archive *to, object_copy what, transfer_totals *totals)
{
    transfer_request request = {from, to, .concurrency = COPIED_AT_ONCE};
    /* No reader takes off two layers of encryption. */
    what.decrypts |= what.encrypts;
    AUTO_TRANSFER transfer t = {&request, what, .totals = totals};
    TRY(refuse_same_place(&request));
    if (what.encrypts && !keyring_writer(archive_keys(to)))
        return err_new(ERR_INVALID, "the destination's settings have no key to encrypt with");
    TRY(what.encrypts ? archive_check_key(to) : NULL);
    TRY(list_both(&t, what.prefix));
    VEC_EACH (object, &t.in_source) {
        /* Sentinels and records are never encrypted, and an index holds the places of the encrypted frames.
         */
        if (changes_bytes(&t) && is_of_cluster(object->key) && !text_starts_with(object->key, WAL_FOLDER))
            return err_hint(err_new(ERR_INVALID, "\"%s\" would be useless under another key", object->key),
                            "choose other objects with --prefix, and take a new backup with the new key");
        add_item(&t, object, false);
    }
    return carry_out(&t);
}
