#include "upkeep/mirror/backup.h"

#include "archive/outages.h"
#include "backup/format/layout.h"
#include "base/log.h"
#include "upkeep/mirror/catch_up.h"
#include "upkeep/mirror/settled.h"
#include "wal/objects/expired.h"

/* An archive that merely lags will get the parent. One that has deleted it never will. */
static char *object_to_parent(archive *other, const backup_info *parent)
{
    AUTO_FREE char *key = sentinel_key(parent->name);
    AUTO_SETTLED settled_record record = {0};
    AUTO_WAL_RANGES wal_ranges expired = {0};
    bool is_there = true;
    err_free(store_exists(archive_store(other), key, &is_there));
    if (is_there)
        return NULL;
    err_free(settled_record_get(other, archive_mirror_name(parent->home), &record));
    err_free(expiry_record_add_wal(other, &expired));
    if (!strings_contain(&record.had, parent->name) &&
        !wal_ranges_hold(&expired, parent->timeline, parent->start))
        return NULL;
    return str_format("backup %s has been deleted from %s", parent->name, archive_location(other));
}

static err *take_into(const archive_set *targets, const backup_request *request, backup_result *out)
{
    backup_request shared = *request;
    shared.sharing = (backup_sharing){.share_wal = mirrors_share_wal, .object_to_parent = object_to_parent};
    for (size_t i = 1; i < targets->count; i++)
        shared.sharing.others.items[shared.sharing.others.count++] = targets->items[i];
    err *e = backup_push(targets->items[0], &shared, out);
    out->backup.home = targets->items[0];
    return e;
}

static bool has_mirrors(archive *first)
{
    mirror_set mirrors;
    err_free(archive_mirrors_known(first, &mirrors));
    return mirrors.count > 0 && !mirror_is_failover(mirrors.items[0]);
}

void mirrors_pass_on(archive *first)
{
    if (!has_mirrors(first))
        return;
    copy_totals totals = COPY_TOTALS_NONE;
    err *e = mirrors_catch_up(first, &totals);
    if (e)
        archive_note_difference(first);
    log_and_free(LOG_WARNING, err_wrap(err_ignore(ERR_CANCELLED, e), "not every archive has it yet"));
    copy_totals_free(&totals);
}

err *mirrors_take_backup(archive *first, const backup_request *request, backup_result *out)
{
    archive_set targets, remaining;
    bool is_all = false;
    *out = (backup_result){0};
    TRY(archives_in_service(first, &targets, &is_all));
    err *e = take_into(&targets, request, out);
    bool may_be_outage = err_is(e, ERR_TRANSIENT) || err_is(e, ERR_SYSTEM);
    if (may_be_outage && targets.count > 1 &&
        (err_is_full(e) || !err_succeeded(archive_probe(targets.items[0])))) {
        log_and_free(LOG_WARNING,
                     err_wrap(e, "starting again without %s", archive_location(targets.items[0])));
        backup_result_free(out);
        remaining = (archive_set){.count = targets.count - 1};
        memcpy(remaining.items, targets.items + 1, remaining.count * sizeof(archive *));
        is_all = false;
        e = take_into(&remaining, request, out);
    }
    bool marked_parents = request->permanent && out->backup.parent;
    if (!e && (!is_all || out->followers + 1 < targets.count || marked_parents))
        mirrors_pass_on(first);
    return e;
}
