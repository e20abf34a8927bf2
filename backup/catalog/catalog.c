#include "backup/catalog/catalog.h"

#include <string.h>

#include "archive/record.h"
#include "archive/united.h"
#include "backup/catalog/copies.h"
#include "backup/format/layout.h"
#include "backup/format/wal_e.h"
#include "base/log.h"

static err *read_metadata(archive *a, const char *name, json_t **out)
{
    AUTO_FREE char *key = backup_key(name, METADATA_OBJECT);
    TRY(record_get(archive_store(a), key, JSON_MOST_BYTES, out));
    return json_is_object(*out) ? NULL : err_new(ERR_CORRUPT, "%s is not a JSON object", key);
}

typedef struct {
    const char *name;
    json_t *metadata;
} mark_search;

static err *look_for_mark(archive *member, void *argument)
{
    const mark_search *search = argument;
    AUTO_JSON json_t *own = NULL;
    TRY(err_ignore(ERR_CORRUPT, err_ignore(ERR_NOT_FOUND, read_metadata(member, search->name, &own))));
    if (json_is_true(json_object_get(own, "is_permanent")))
        json_object_set_new(search->metadata, "is_permanent", json_true());
    return NULL;
}

/* A spread archive deletes all copies of a backup together, so a mark on any of them keeps it. */
err *catalog_metadata(archive *a, const char *name, json_t **out)
{
    TRY(read_metadata(a, name, out));
    bool is_spread = archive_is_united(a) && !archive_has_copies(a);
    return is_spread ? archive_each_member(a, look_for_mark, &(mark_search){name, *out}) : NULL;
}

/* No restore needs this object, so its loss must not hide the backups. */
static err *load_metadata(void *context, size_t index, void *items)
{
    listed_backup *backup = (listed_backup *)items + index;
    err *e = catalog_metadata(context, backup->name, &backup->metadata);
    if (!err_is(e, ERR_CORRUPT) && !err_is(e, ERR_NOT_FOUND))
        return e;
    log_and_free(LOG_WARNING, err_wrap(e, "no details of backup %s", backup->name));
    return NULL;
}

static instant listing_time(const listed_backup *backup)
{
    instant when = backup->modified;
    const char *started = json_member_text(backup->metadata, "start_time");
    if (started)
        err_free(parse_instant(started, &when));
    return when;
}

static int compare_listed(const void *a, const void *b)
{
    int order = COMPARE(listing_time(a), listing_time(b));
    return order ? order : strcmp(((const listed_backup *)a)->name, ((const listed_backup *)b)->name);
}

void backup_listing_sort(backup_listing *listing)
{
    VEC_SORT(listing, compare_listed);
}

err *catalog_list(archive *a, bool with_metadata, backup_listing *out)
{
    AUTO_LISTING store_listing objects = {0};
    TRY(archive_load_branch(a));
    TRY(store_list(archive_store(a), &(store_query){.prefix = BACKUP_FOLDER, .shallow = true}, &objects));
    VEC_EACH (object, &objects) {
        char *name = sentinel_backup_name(object->key);
        if (name)
            VEC_PUSH(out, (listed_backup){name, object->modified, object->size});
    }
    if (with_metadata)
        TRY(run_for_each(archive_engine(a)->size.download_connections, out->items, out->count, load_metadata,
                         a));
    backup_listing_sort(out);
    return NULL;
}

void backup_listing_free(backup_listing *listing)
{
    VEC_EACH (backup, listing) {
        free(backup->name);
        json_decref(backup->metadata);
    }
    VEC_FREE(listing);
}

/*
 * A backup of WAL-G's keeps more of its description in metadata.json and, if it was adopted, in the seal of
 * its index. A restore needs neither, so damage to them is no failure.
 */
static err *complete_foreign(backup_info *backup)
{
    AUTO_JSON json_t *metadata = NULL;
    AUTO_FREE char *key = backup_key(backup->name, ADOPTION_OBJECT);
    AUTO_BUF buf seal = {0};
    if (backup->finish_time == 0)
        TRY(err_ignore(ERR_CORRUPT,
                       err_ignore(ERR_NOT_FOUND, catalog_metadata(backup->home, backup->name, &metadata))));
    metadata_decode(metadata, backup);
    err *e = store_get(archive_store(backup->home), key, MIB, &seal);
    if (!e)
        e = adoption_decode(&seal, backup);
    if (!err_is(e, ERR_CORRUPT))
        return err_ignore(ERR_NOT_FOUND, e);
    log_and_free(LOG_WARNING, err_wrap(e, "ignoring %s", key));
    return NULL;
}

err *catalog_get(archive *a, const char *name, backup_info *out)
{
    AUTO_FREE char *key = sentinel_key(name);
    AUTO_BUF buf text = {0};
    *out = (backup_info){.home = a, .name = str_copy(name)};
    TRY(store_get(archive_store(a), key, SENTINEL_LIMIT, &text));
    err *e = backup_is_of_wal_e(name) ? wal_e_describe(&text, out) : sentinel_decode(&text, out);
    TRY(store_name_object(archive_store(a), key, e));
    return out->is_foreign ? complete_foreign(out) : NULL;
}

typedef struct {
    archive *archive;
    catalog *backups;
    finding_list *found;
    backup_listing listing;
    budget *text; /* bounds the memory of the sentinels that are being parsed */
} catalog_loader;

/* Leaves the name NULL if the backup cannot be used. */
static err *load_sentinel(void *context, size_t index, void *items)
{
    catalog_loader *loader = context;
    const listed_backup *listed = &loader->listing.items[index];
    backup_info *backup = (backup_info *)items + index;
    size_t size = MIN(listed->size, budget_total(loader->text));
    TRY(budget_take(loader->text, size));
    err *e = catalog_get(loader->archive, listed->name, backup);
    budget_return(loader->text, size);
    /*
     * WAL-G recorded no time before v0.2.10. The object's time can only be too late, which is the safe side.
     */
    if (backup->finish_time == 0)
        backup->finish_time = listed->modified;
    if (!err_is(e, ERR_CORRUPT) && !err_is(e, ERR_NOT_FOUND))
        return e;
    log_and_free(LOG_WARNING, err_wrap(e, "ignoring backup %s", listed->name));
    backup_info_free(backup);
    return NULL;
}

static int compare_by_position(const void *a, const void *b)
{
    const backup_info *left = a, *right = b;
    if (left->start != right->start)
        return COMPARE(left->start, right->start);
    if (left->finish != right->finish)
        return COMPARE(left->finish, right->finish);
    int by_home =
        left->home == right->home ? 0 : COMPARE(archive_rank(right->home), archive_rank(left->home));
    return by_home ? by_home : COMPARE(right->depth, left->depth);
}

static err *load_sentinels(void *argument)
{
    catalog_loader *loader = argument;
    archive *a = loader->archive;
    catalog *out = loader->backups;
    TRY(catalog_list(a, false, &loader->listing));
    for (size_t i = 0; i < loader->listing.count; i++)
        VEC_PUSH(out, (backup_info){0});
    return run_for_each(archive_engine(a)->size.download_connections, out->items, out->count, load_sentinel,
                        loader);
}

static err *load_findings(void *argument)
{
    catalog_loader *loader = argument;
    return findings_load(loader->archive, loader->found);
}

void catalog_apply_findings(const finding_list *found, backup_info *backup)
{
    uint64_t id = backup_fingerprint(backup);
    const stored_finding *damage = findings_find(found, &(stored_finding){FOUND_DAMAGED_BACKUP, id}),
                         *sound = findings_find(found, &(stored_finding){FOUND_SOUND_BACKUP, id}),
                         *wal = findings_find(found, &(stored_finding){FOUND_SOUND_WAL_OF_BACKUP, id});
    str_replace(&backup->damage, damage ? str_copy(damage->problem) : NULL);
    backup->read_back = sound && !damage ? sound->recorded : 0;
    backup->wal_read_back = wal ? wal->recorded : 0;
}

err *catalog_get_with_findings(archive *a, const char *name, backup_info *out)
{
    AUTO_FINDINGS finding_list found = {0};
    TRY(catalog_get(a, name, out));
    TRY(findings_load(a, &found));
    catalog_apply_findings(&found, out);
    return NULL;
}

err *catalog_load_with_findings(archive *a, catalog *out, finding_list *found)
{
    *found = (finding_list){0};
    TRY(archive_load_branch(a));
    if (archive_has_copies(a)) {
        TRY(copies_load(a, out, found));
        catalog_sort(out);
        return NULL;
    }
    catalog_loader loader = {a, out, found,
                             .text = budget_new(engine_share(archive_engine(a), SHARE_SENTINELS))};
    err *e = RUN_TOGETHER(&loader, load_sentinels, load_findings);
    backup_listing_free(&loader.listing);
    budget_free(loader.text);
    TRY(e);
    size_t usable = 0;
    VEC_EACH (backup, out)
        if (backup->name)
            out->items[usable++] = *backup;
    out->count = usable;
    VEC_EACH (backup, out)
        catalog_apply_findings(found, backup);
    catalog_sort(out);
    return NULL;
}

err *catalog_load(archive *a, catalog *out)
{
    AUTO_FINDINGS finding_list found = {0};
    return catalog_load_with_findings(a, out, &found);
}

err *catalog_check_one_cluster(const catalog *backups)
{
    const backup_info *known = NULL;
    VEC_EACH (backup, backups) {
        if (known && backup->system_id && backup->system_id != known->system_id)
            return err_hint(
                err_new(ERR_CONFLICT,
                        "backups %s and %s are of different clusters, so which is the newest is unknown",
                        known->name, backup->name),
                "`wal-c backup-list --detail --json` shows each one's system_identifier; name the one to "
                "restore, and remove the old cluster's with `wal-c delete target`");
        known = backup->system_id ? backup : known;
    }
    return NULL;
}

void catalog_sort(catalog *backups)
{
    VEC_SORT(backups, compare_by_position);
}

const backup_info *catalog_find(const catalog *backups, const char *name)
{
    const backup_info *preferred = NULL;
    for (size_t i = backups->count; i-- > 0;) {
        const backup_info *copy = &backups->items[i];
        if (!text_equal(copy->name, name))
            continue;
        if (catalog_chain_is_whole(backups, copy) && !catalog_damaged_member(backups, copy))
            return copy;
        preferred = preferred ? preferred : copy;
    }
    return preferred;
}

const backup_info *catalog_parent(const catalog *backups, const backup_info *backup)
{
    const backup_info *found = NULL;
    size_t earlier = 0;
    for (size_t high = backup->parent ? backups->count : 0; earlier < high;) {
        size_t middle = (earlier + high) / 2;
        if (backups->items[middle].start < backup->start)
            earlier = middle + 1;
        else
            high = middle;
    }
    /* Search backwards from there, since the parent is nearly always one of the last few to start earlier. */
    while (earlier-- > 0) {
        const backup_info *other = &backups->items[earlier];
        if (!text_equal(other->name, backup->parent))
            continue;
        if (other->home == backup->home && !other->damage)
            return other;
        /* WAL-G may have stored the parent in another failover storage. */
        bool is_better = !found || (found->damage && !other->damage);
        if (is_better && archives_share_chains(backup->home, other->home))
            found = other;
    }
    return found;
}

err *catalog_chain(const catalog *backups, const backup_info *backup, backup_chain *out)
{
    for (const backup_info *member = backup, *parent;; member = parent) {
        VEC_PUSH(out, member);
        if (!member->parent)
            return NULL;
        if (!(parent = catalog_parent(backups, member)))
            return err_new(ERR_CORRUPT, "backup %s builds on %s, which is not in the archive", member->name,
                           member->parent);
    }
}

bool catalog_chain_is_whole(const catalog *backups, const backup_info *backup)
{
    while (backup && backup->parent)
        backup = catalog_parent(backups, backup);
    return backup != NULL;
}

const backup_info *catalog_damaged_member(const catalog *backups, const backup_info *backup)
{
    while (backup && !backup->damage)
        backup = catalog_parent(backups, backup);
    return backup;
}

void catalog_free(catalog *backups)
{
    VEC_EACH (backup, backups)
        backup_info_free(backup);
    VEC_FREE(backups);
}
