#include "upkeep/mirror/supply.h"

#include <limits.h>

#include "archive/fan_out.h"
#include "archive/lease.h"
#include "archive/wal_objects.h"
#include "backup/catalog/permanence.h"
#include "backup/format/layout.h"
#include "upkeep/copy/backups.h"
#include "upkeep/copy/terms.h"
#include "upkeep/mirror/rewrite.h"
#include "wal/objects/expired.h"
#include "wal/objects/stamp.h"
#include "wal/objects/tails.h"

static copy_pair pair_for(const archive_difference *d, size_t side, copy_totals *totals)
{
    return (copy_pair){d->sides[!side].archive, d->sides[side].archive, totals, .has_live_writer = true};
}

/* Claiming checks the cluster and the key, and keeps a directory from being written while it is unmounted. */
static err *prepare(const copy_pair *pair, uint32_t segment_size, content_rules *rules)
{
    cluster_identity owner;
    TRY(archive_owner(archive_main(pair->from), &owner));
    owner.segment_size = segment_size;
    TRY(owner.system_id ? archive_claim(pair->to, owner) : NULL);
    *rules = (content_rules){segment_size, .changes_key = !archives_share_key(pair->from, pair->to)};
    return archive_check_key(pair->from);
}

/*
 * Says how far the WAL is known to reach before any of it is copied. If the copying is cut short and the
 * other archive is lost, a recovery then stops with an error, and does not take the hole for the end.
 */
static err *announce_reach(const copy_pair *pair, const shortfall *lack, uint32_t size)
{
    timeline_id announced = 0;
    for (size_t i = lack->files.count; i-- > 0 && lack->files.count > 1;) {
        wal_object file;
        wal_stamp stamp = {0};
        if (!wal_object_parse(lack->files.items[i].object, &file) || file.name.kind != WAL_SEGMENT ||
            file.name.timeline == announced)
            continue;
        announced = file.name.timeline;
        TRY(err_ignore(ERR_KEY, err_ignore(ERR_CORRUPT, stamp_read(pair->from, file.text.text, &stamp))));
        if (stamp.whole_until > 0 && stamp.whole_until <= wal_name_start(&file.name, size))
            TRY(wal_mark_store(pair->to, MARK_WHOLE, announced, stamp.whole_until, size));
    }
    return NULL;
}

static err *copy_all(const copy_pair *pair, const content_rules *rules, copy_items *items, unsigned window)
{
    TRY(copy_objects(pair, rules, items, MIN(window, archive_engine(pair->to)->size.upload_connections),
                     NULL));
    VEC_EACH (item, items) {
        if (content_is_bad(&item->verdict))
            copy_note_problem(pair, str_format("WAL is damaged: %s", item->verdict.problem));
        else if (!item->stored && !item->vanished)
            copy_note_problem(
                pair, str_format(
                          "%s/%s needs a key that this host lacks; run `wal-c copy --catch-up` where that is",
                          archive_location(pair->from), item->object->key));
    }
    return NULL;
}

static err *remove_replaced_tails(const holdings *to, const shortfall *lack, uint32_t size)
{
    AUTO_WAL_RANGES wal_ranges whole = {0};
    AUTO_STRINGS strings keys = {0};
    VEC_EACH (item, &lack->files) {
        wal_object file;
        if (item->stored && wal_object_parse(item->object, &file) && file.name.kind == WAL_SEGMENT) {
            lsn start = wal_name_start(&file.name, size);
            wal_ranges_add(&whole, (wal_range){file.name.timeline, start, start + size});
        }
    }
    VEC_EACH (object, &to->tails) {
        tail_object tail;
        if (tail_parse_name(object->key + strlen(TAIL_FOLDER), &tail) &&
            wal_ranges_hold(&whole, tail.timeline, tail.begin))
            strings_add(&keys, str_copy(object->key));
    }
    return keys.count > 0 ? err_ignore(ERR_DENIED, store_remove(archive_store(to->archive), &keys)) : NULL;
}

err *supply_wal(archive_difference *d, size_t side, copy_totals *totals)
{
    copy_pair pair = pair_for(d, side, totals);
    shortfall *lack = &d->lacks[side];
    content_rules rules = {0};
    AUTO_LISTING store_listing terms = {0};
    TRY(terms_list_lasting(pair.from, &terms));
    if (shortfall_wal_count(lack) + lack->marks.count + lack->others.count > 0) {
        TRY(prepare(&pair, d->segment_size, &rules));
        TRY(announce_reach(&pair, lack, d->segment_size));
    }
    TRY(copy_all(&pair, &rules, &lack->files, UPLOAD_AHEAD_WINDOW));
    VEC_EACH (item, &lack->files)
        totals->wal_files += item->stored;
    TRY(copy_all(&pair, &rules, &lack->tails, UINT_MAX));
    TRY(copy_all(&pair, &rules, &lack->others, 1));
    TRY(copy_all(&pair, &(content_rules){0}, &lack->marks, UINT_MAX));
    TRY(remove_replaced_tails(&d->sides[side], lack, d->segment_size));
    return terms_copy(&pair, &terms);
}

typedef struct {
    archive *archive;
    const wal_ranges *wal;
} intended_gap;

/* A gap that the other archive has on purpose must not look like a loss. */
static err *record_as_expired(void *context, const lease *own)
{
    (void)own;
    const intended_gap *gap = context;
    AUTO_EXPIRY_RECORD expiry_record record = {0};
    TRY(expiry_record_get(gap->archive, &record));
    VEC_EACH (range, gap->wal)
        wal_ranges_add(&record.wal, *range);
    return expiry_record_put(gap->archive, &record);
}

static err *copy_as_stored(const copy_pair *pair, const content_rules *rules, const holdings *from,
                           char *name)
{
    copy_scope scope = {.backups = {&name, 1}};
    wal_copier c = {*pair, *rules, &scope, false, PTHREAD_MUTEX_INITIALIZER};
    err *e = backups_copy(&c, &from->sentinels, false);
    wal_copier_free(&c);
    return e;
}

/* An incremental records the seal of its parent's index, which differs once the parent has been rewritten. */
static err *needs_rewriting(const copy_pair *pair, const char *name, bool *needs)
{
    AUTO_BACKUP_INFO backup_info backup = {0}, parent = {0}, parent_there = {0};
    *needs = !archives_share_key(pair->from, pair->to);
    TRY(*needs ? NULL : catalog_get(pair->from, name, &backup));
    if (!backup.parent)
        return NULL;
    TRY(catalog_get(pair->from, backup.parent, &parent));
    TRY(catalog_get(pair->to, backup.parent, &parent_there));
    *needs = backup_fingerprint(&parent) != backup_fingerprint(&parent_there);
    return NULL;
}

static err *supply_backup(const copy_pair *pair, const content_rules *rules, const holdings *from, char *name)
{
    bool rewrites = false;
    err *e = needs_rewriting(pair, name, &rewrites);
    if (!e)
        e = rewrites ? rewrite_backup(pair, name, rules->segment_size)
                     : copy_as_stored(pair, rules, from, name);
    /* One that cannot be had must not hold up the later ones. */
    if (!err_is(e, ERR_CORRUPT) && !err_is(e, ERR_KEY) && !err_is(e, ERR_NOT_FOUND))
        return err_wrap(e, "backup %s", name);
    copy_note_problem(pair, str_format("backup %s is left out of %s: %s", name, archive_location(pair->to),
                                       err_message(e)));
    err_free(e);
    return NULL;
}

err *supply_backups(archive_difference *d, size_t side, copy_totals *totals)
{
    copy_pair pair = pair_for(d, side, totals);
    shortfall *lack = &d->lacks[side];
    content_rules rules = {0};
    lease *right = NULL;
    TRY(lack->backups.count > 0 ? prepare(&pair, d->segment_size, &rules) : NULL);
    pair.has_live_writer = false;
    VEC_EACH (name, &lack->backups)
        TRY(supply_backup(&pair, &rules, &d->sides[!side], *name));
    if (lack->expired.count == 0)
        return NULL;
    TRY(lease_acquire_to_remove(pair.to, NULL, &right));
    return lease_work_under(right, record_as_expired, &(intended_gap){pair.to, &lack->expired});
}

err *supply_marks(archive *from, archive *to)
{
    AUTO_BACKUP_LISTING backup_listing originals = {0};
    TRY(catalog_list(from, true, &originals));
    VEC_EACH (original, &originals) {
        bool is_marked = false;
        if (!metadata_is_permanent(original->metadata))
            continue;
        err *e = backup_is_permanent(to, original->name, &is_marked);
        if (!e && !is_marked)
            e = backup_set_permanent(to, original->name, true);
        TRY(err_ignore(ERR_CORRUPT, err_ignore(ERR_NOT_FOUND, e)));
    }
    return NULL;
}
