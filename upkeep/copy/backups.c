#include "upkeep/copy/backups.h"

#include "archive/hold.h"
#include "archive/lease.h"
#include "backup/catalog/permanence.h"
#include "backup/catalog/readings.h"
#include "backup/format/layout.h"
#include "backup/push/chain_lock.h"
#include "base/log.h"
#include "upkeep/copy/folder.h"

typedef struct {
    wal_copier *wal;
    const copy_pair *pair;
    catalog originals;
    catalog copies; /* the same backups in the same order, as the copy holds them or would */
} backup_copier;

typedef struct {
    folder_job folder;
    folder_outcome outcome;
} backup_copy;

static bool is_sentinel(const char *key)
{
    return text_ends_with(key, SENTINEL_SUFFIX);
}

err *backups_list_sentinels(archive *a, store_listing *out)
{
    return copy_list(a, &(store_query){.prefix = BACKUP_FOLDER, .shallow = true}, is_sentinel, out);
}

static folder_job job_for(const backup_copier *c, const backup_info *original)
{
    return (folder_job){c->pair, &c->originals, &c->copies, original};
}

/*
 * The source's sentinel is read last. An expiry removes it first, so if it is still there, the folder that we
 * copied was complete.
 */
static err *copy_under_lease(void *context, const lease *claim)
{
    backup_copy *copy = context;
    const copy_pair *pair = copy->folder.pair;
    const char *name = copy->folder.original->name;
    AUTO_FREE char *key = sentinel_key(name);
    AUTO_BUF buf sentinel = {0};
    bool exists = false;
    folder_outcome outcome = FOLDER_REFUSED;
    TRY(store_exists(archive_store(pair->to), key, &exists));
    TRY(exists ? NULL : folder_copy(&copy->folder, &outcome));
    if (outcome == FOLDER_REFUSED)
        return NULL;

    err *e = store_get(archive_store(pair->from), key, SENTINEL_LIMIT, &sentinel);
    if (err_is(e, ERR_NOT_FOUND))
        log_warning("backup %s was deleted while it was being copied", name);
    if (e)
        return err_ignore(ERR_NOT_FOUND, e);
    TRY(lease_check(claim));
    TRY(store_create_bytes(archive_store(pair->to), key, sentinel.data, sentinel.length));
    log_info("copied backup %s", name);
    copy->outcome = outcome;
    pair->totals->backups++;
    pair->totals->objects++;
    pair->totals->bytes += sentinel.length;
    return NULL;
}

static err *check_parent(const backup_copier *c, const backup_info *backup, bool *has_parent)
{
    AUTO_FREE char *parent = sentinel_key(backup->parent), *own = sentinel_key(backup->name);
    const backup_info *original = catalog_parent(&c->originals, backup);
    bool is_listed = false;
    TRY(store_exists(archive_store(c->pair->to), parent, has_parent));
    if (*has_parent || (original && wal_copier_has_expired(c->wal, original->timeline, original->start)))
        return NULL;
    TRY(store_exists(archive_store(c->pair->from), own, &is_listed));
    if (is_listed)
        copy_note_problem(c->pair,
                          str_format("backup %s is left out, since its parent %s could not be copied",
                                     backup->name, backup->parent));
    return NULL;
}

/* The backup is sound without this, and the later ones must still be copied. */
static err *extend_locks(const backup_copier *c, const backup_info *copy)
{
    err *e = chain_lock_extend_late(c->pair->to, &c->copies, copy, c->wal->rules.segment_size);
    if (e && !err_is(e, ERR_CANCELLED))
        copy_note_problem(c->pair,
                          str_format("backup %s is copied, but its lock does not hold all that it needs: %s",
                                     copy->name, err_message(e)));
    err_free(e);
    return cancel_check();
}

static err *copy_backup(const backup_copier *c, const backup_info *backup)
{
    backup_copy copy = {job_for(c, backup), FOLDER_REFUSED};
    bool has_parent = true;
    lease *claim = NULL;
    if (wal_copier_has_expired(c->wal, backup->timeline, backup->start))
        return NULL;
    TRY(backup->parent ? check_parent(c, backup, &has_parent) : NULL);
    if (!has_parent)
        return NULL;
    TRY(lease_acquire(c->pair->to, backup->name, backup->parent, &claim));
    TRY(lease_work_under(claim, copy_under_lease, &copy));
    const backup_info *copied = &c->copies.items[backup - c->originals.items];
    if (copy.outcome == FOLDER_CHECKED)
        reading_found_sound(copied);
    TRY(copy.outcome == FOLDER_UNCHECKED ? folder_mend(&copy.folder) : NULL);
    return copy.outcome == FOLDER_REFUSED ? NULL : extend_locks(c, copied);
}

/*
 * If the destination's sentinel differs, it is replaced only if it is damaged. A readable one belongs to
 * another backup of the same name.
 */
static err *mend_sentinel(const copy_pair *pair, const char *name)
{
    AUTO_FREE char *key = sentinel_key(name);
    AUTO_BUF buf sentinel = {0};
    stored_relation relation;
    AUTO_BACKUP_INFO backup_info copy = {0};
    TRY(copy_compare(pair, key, &relation));
    if (relation == STORED_EQUAL)
        return NULL;
    err *e = catalog_get(pair->to, name, &copy);
    if (!err_is(e, ERR_CORRUPT))
        return e ? e : copy_differs(pair, key);
    err_free(e);
    TRY(store_get(archive_store(pair->from), key, SENTINEL_LIMIT, &sentinel));
    TRY(store_replace(archive_store(pair->to), key, sentinel.data, sentinel.length));
    log_info("replaced %s/%s, which was damaged", archive_location(pair->to), key);
    pair->totals->mended++;
    return NULL;
}

/* Only sets the permanent mark. One that was set in the destination is not ours to remove. */
static err *pass_mark_on(const copy_pair *pair, const char *name)
{
    bool marked = false, marked_in_copy = false;
    TRY(err_ignore(ERR_CORRUPT, err_ignore(ERR_NOT_FOUND, backup_is_permanent(pair->from, name, &marked))));
    if (marked)
        TRY(err_ignore(ERR_CORRUPT,
                       err_ignore(ERR_NOT_FOUND, backup_is_permanent(pair->to, name, &marked_in_copy))));
    return marked && !marked_in_copy ? backup_set_permanent(pair->to, name, true) : NULL;
}

static err *complete_backup(const backup_copier *c, const backup_info *backup)
{
    folder_job job = job_for(c, backup);
    TRY(mend_sentinel(c->pair, backup->name));
    TRY(folder_mend(&job));
    return pass_mark_on(c->pair, backup->name);
}

/* Not by `catalog_load`, since a branch that is being copied has no record in the copy yet. */
static err *load(backup_copier *c)
{
    AUTO_FINDINGS finding_list found = {0};
    TRY(catalog_load(c->pair->from, &c->originals));
    TRY(findings_load(c->pair->to, &found));
    VEC_EACH (original, &c->originals) {
        backup_info copy = backup_info_copy(original);
        copy.home = c->pair->to;
        catalog_apply_findings(&found, &copy);
        VEC_PUSH(&c->copies, copy);
    }
    return NULL;
}

/* The catalog leaves out the backups that have been deleted since, and those whose sentinels are damaged. */
static err *report_unreadable(const backup_copier *c, const strings *missing)
{
    VEC_EACH (name, missing) {
        AUTO_BACKUP_INFO backup_info backup = {0};
        err *e = catalog_find(&c->originals, *name) ? NULL : catalog_get(c->pair->from, *name, &backup);
        if (err_is(e, ERR_CORRUPT))
            copy_note_problem(c->pair,
                              str_format("backup %s is damaged in the source: %s", *name, err_message(e)));
        TRY(err_ignore(ERR_NOT_FOUND, err_ignore(ERR_CORRUPT, e)));
    }
    return NULL;
}

/*
 * Copies in order of LSN. WAL-G takes the last sentinel written for LATEST, so it then finds the right one.
 */
static err *copy_in_order(const backup_copier *c, const strings *known, const strings *missing)
{
    hold *rest = NULL;
    err *e = NULL;
    VEC_EACH (backup, &c->originals)
        if (!rest && strings_contain(missing, backup->name) &&
            !wal_copier_has_expired(c->wal, backup->timeline, backup->start))
            rest = hold_begin(c->pair->from, c->pair->from, backup->name, JOB_READS_ALL);
    VEC_EACH (backup, &c->originals)
        if (!e && strings_contain(known, backup->name))
            e = err_wrap(complete_backup(c, backup), "backup %s", backup->name);
    VEC_EACH (backup, &c->originals)
        if (!e && strings_contain(missing, backup->name))
            e = err_wrap(copy_backup(c, backup), "backup %s", backup->name);
    hold_end(rest);
    return e;
}

/* Between whole passes a follower tries each backup once, whatever comes of it. */
err *backups_copy(wal_copier *wal, const store_listing *sentinels, bool whole)
{
    AUTO_LISTING store_listing present = {0};
    AUTO_STRINGS strings missing = {0};
    AUTO_STRINGS strings known = {0};
    backup_copier c = {wal, &wal->pair};
    TRY(backups_list_sentinels(wal->pair.to, &present));
    VEC_EACH (sentinel, sentinels) {
        AUTO_FREE char *name = sentinel_backup_name(sentinel->key);
        bool is_there = store_listing_find(&present, sentinel->key);
        if ((!wal->scope || strings_contain(&wal->scope->backups, name)) &&
            (whole || (!is_there && !copy_is_settled(c.pair, sentinel->key, sentinel->modified))))
            strings_add(is_there ? &known : &missing, str_copy(name));
    }
    if (known.count + missing.count == 0)
        return NULL;
    err *e = load(&c);
    if (!e)
        e = report_unreadable(&c, &missing);
    if (!e)
        e = copy_in_order(&c, &known, &missing);
    VEC_EACH (sentinel, sentinels)
        if (!e && wal->follows && !store_listing_find(&present, sentinel->key))
            copy_settle(c.pair, sentinel->key, sentinel->modified);
    catalog_free(&c.originals);
    catalog_free(&c.copies);
    return e;
}
