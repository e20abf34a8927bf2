#include "backup/copy/backups.h"

#include <string.h>

#include "backup/catalog/lease.h"
#include "backup/catalog/permanence.h"
#include "backup/format/layout.h"
#include "base/log.h"

#define MARKED_OBJECT "/" METADATA_OBJECT

err *backups_list_sentinels(archive *a, store_listing *out)
{
    size_t kept = 0;
    TRY(store_list(a->store, &(store_query){.prefix = BACKUP_FOLDER, .shallow = true}, out));
    VEC_EACH (object, out) {
        if (text_ends_with(object->key, SENTINEL_SUFFIX))
            out->items[kept++] = *object;
        else
            free(object->key);
    }
    out->count = kept;
    return NULL;
}

static char *name_in(const store_object *sentinel)
{
    const char *file = sentinel->key + strlen(BACKUP_FOLDER);
    return str_copy_n(file, strlen(file) - strlen(SENTINEL_SUFFIX));
}

/* What an unfinished backup of the same name has left: WAL-G would unpack any part that it finds. */
static err *clear_leftovers(archive *to, const store_listing *original, store_listing *copy)
{
    AUTO_STRINGS strings keys = {0};
    size_t kept = 0;
    VEC_EACH (object, copy) {
        const store_object *model = store_listing_find(original, object->key);
        if (model && model->size == object->size)
            copy->items[kept++] = *object;
        else
            strings_add(&keys, object->key);
    }
    copy->count = kept;
    return store_remove(to->store, &keys);
}

/* Its objects can have the original's names and sizes, but not its bytes. The mark goes last. */
static err *clear_interrupted_push(archive *to, const char *name, store_listing *copy)
{
    AUTO_FREE char *mark = backup_key(name, RESUME_OBJECT);
    AUTO_STRINGS strings keys = {0};
    if (!store_listing_find(copy, mark))
        return NULL;
    VEC_EACH (object, copy)
        if (!text_equal(object->key, mark))
            strings_add(&keys, str_copy(object->key));
    store_listing_free(copy);
    TRY(store_remove(to->store, &keys));
    return store_remove_one(to->store, mark);
}

static err *copy_folder(const copy_pair *pair, const char *name, bool is_new, bool *vanished)
{
    AUTO_FREE char *folder = backup_key(name, "");
    AUTO_FREE char *activity = str_format("copying %s", name);
    AUTO_LISTING store_listing original = {0};
    AUTO_LISTING store_listing copy = {0};
    TRY(store_list(pair->from->store, &(store_query){.prefix = folder}, &original));
    TRY(store_list(pair->to->store, &(store_query){.prefix = folder}, &copy));
    if (is_new) {
        TRY(clear_interrupted_push(pair->to, name, &copy));
        TRY(clear_leftovers(pair->to, &original, &copy));
    }
    copy_items items = {0};
    err *e = NULL;
    VEC_EACH (object, &original)
        if (!e && !(text_ends_with(object->key, MARKED_OBJECT) && store_listing_find(&copy, object->key)))
            e = copy_want(pair, object, &copy, &items);
    if (!e)
        e = copy_objects(pair, &items, pair->to->engine->size.upload_connections, activity);
    VEC_EACH (item, &items)
        *vanished |= item->vanished;
    VEC_FREE(&items);
    return e;
}

typedef struct {
    const copy_pair *pair;
    const char *name;
} backup_copy;

/* An expiry removes a sentinel before the rest, so one that remains vouches for the folder's listing. */
static err *copy_under_lease(void *context, const lease *claim)
{
    const copy_pair *pair = ((backup_copy *)context)->pair;
    const char *name = ((backup_copy *)context)->name;
    AUTO_FREE char *key = sentinel_key(name);
    AUTO_BUF buf sentinel = {0};
    bool vanished = false, exists = false;
    TRY(store_exists(pair->to->store, key, &exists));
    if (exists)
        return NULL;
    TRY(copy_folder(pair, name, true, &vanished));

    err *e = store_get(pair->from->store, key, SENTINEL_LIMIT, &sentinel);
    if (err_is(e, ERR_NOT_FOUND))
        log_warning("backup %s was deleted while it was being copied", name);
    if (e)
        return err_ignore(ERR_NOT_FOUND, e);
    if (vanished)
        return err_new(ERR_TRANSIENT, "some of its objects were removed while it was being copied");
    TRY(lease_check(claim));
    TRY(store_create_bytes(pair->to->store, key, sentinel.data, sentinel.length));
    log_info("copied backup %s", name);
    pair->totals->backups++;
    pair->totals->objects++;
    pair->totals->bytes += sentinel.length;
    return NULL;
}

static err *copy_backup(wal_copier *wal, const backup_info *backup)
{
    AUTO_FREE char *parent = backup->parent ? sentinel_key(backup->parent) : NULL;
    bool has_parent = true;
    if (wal_copier_has_expired(wal, backup->timeline, backup->start))
        return NULL;
    if (parent)
        TRY(store_exists(wal->pair.to->store, parent, &has_parent));
    if (!has_parent) {
        log_line(wal->follows ? LOG_DEBUG : LOG_WARNING, "backup %s is left out, since its parent %s is gone",
                 backup->name, backup->parent);
        return NULL;
    }
    lease *claim = NULL;
    TRY(lease_acquire(wal->pair.to, backup->name, backup->parent, &claim));
    return lease_work_under(claim, copy_under_lease, &(backup_copy){&wal->pair, backup->name});
}

/* Marks only: one that was set in the copy is not ours to take off. */
static err *complete_backup(void *context, size_t index, void *items)
{
    const copy_pair *pair = context;
    const char *name = ((char **)items)[index];
    AUTO_FREE char *key = sentinel_key(name);
    bool vanished = false, marked = false, marked_in_copy = false;
    TRY(copy_compare(pair, key));
    TRY(copy_folder(pair, name, false, &vanished));
    TRY(err_ignore(ERR_NOT_FOUND, backup_is_permanent(pair->from, name, &marked)));
    if (marked)
        TRY(err_ignore(ERR_NOT_FOUND, backup_is_permanent(pair->to, name, &marked_in_copy)));
    return marked && !marked_in_copy ? backup_set_permanent(pair->to, name, true) : NULL;
}

/* By position, which also gives WAL-G, whose LATEST goes by the sentinels' times, the right order. */
static err *copy_new(wal_copier *wal, const strings *names)
{
    catalog backups = {0};
    err *e = NULL;
    for (size_t i = 0; i < names->count && !e; i++) {
        backup_info backup;
        e = catalog_get(wal->pair.from, names->items[i], &backup);
        if (e)
            backup_info_free(&backup);
        else
            VEC_PUSH(&backups, backup);
        if (err_is(e, ERR_CORRUPT) || err_is(e, ERR_NOT_FOUND)) {
            log_and_free(LOG_WARNING, err_wrap(e, "backup %s is left out", names->items[i]));
            e = NULL;
        }
    }
    catalog_sort(&backups);
    VEC_EACH (backup, &backups)
        e = e ? e : err_wrap(copy_backup(wal, backup), "backup %s", backup->name);
    catalog_free(&backups);
    return e;
}

err *backups_copy(wal_copier *wal, const store_listing *sentinels, bool whole)
{
    AUTO_LISTING store_listing present = {0};
    AUTO_STRINGS strings missing = {0};
    AUTO_STRINGS strings known = {0};
    TRY(backups_list_sentinels(wal->pair.to, &present));
    VEC_EACH (sentinel, sentinels) {
        AUTO_FREE char *name = name_in(sentinel);
        if (!wal->scope || strings_contain(&wal->scope->backups, name))
            strings_add(store_listing_find(&present, sentinel->key) ? &known : &missing, str_copy(name));
    }
    if (whole)
        TRY(run_for_each(4, known.items, known.count, complete_backup, &wal->pair));
    return copy_new(wal, &missing);
}
