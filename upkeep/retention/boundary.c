/* The forms of `delete` that find a boundary and remove what lies before it. */
#include "backup/format/layout.h"
#include "base/log.h"
#include "base/when.h"
#include "upkeep/retention/forms.h"

static bool is_sound_full(const stored_backup *backup)
{
    return !backup->flaw && !backup->info->parent;
}

static void keep_every_backup(retention_plan *plan)
{
    VEC_EACH (backup, &plan->stock->backups)
        plan_keep(plan, backup, KEPT_UNNAMED);
}

static err *keep_from(retention_plan *plan, const stored_backup *boundary)
{
    if (!boundary) {
        log_info("no backup is old enough to delete");
        keep_every_backup(plan);
        return NULL;
    }
    if (boundary->info->parent)
        return err_hint(err_new(ERR_INVALID, "backup %s is incremental, so those before it cannot be deleted",
                                boundary->info->name),
                        "add FIND_FULL to step back to a full backup");
    plan->expires_wal = plan->clears_leftovers = true;
    for (const stored_backup *backup = boundary; backup <= VEC_LAST(&plan->stock->backups); backup++) {
        plan_keep(plan, backup, KEPT_RETAINED);
        plan_keep_wal_after(plan, backup, NULL);
    }
    plan_keep_latest(plan);
    return NULL;
}

/* NULL if there is none. */
static const stored_backup *full_at_or_before(const inventory *stock, const stored_backup *backup)
{
    while (backup && !is_sound_full(backup))
        backup = backup > stock->backups.items ? backup - 1 : NULL;
    return backup;
}

static err *find_by_name(const inventory *stock, const char *start, const stored_backup **out)
{
    size_t matches = 0;
    if ((*out = inventory_backup(stock, start)))
        return NULL;
    VEC_EACH (backup, &stock->backups) {
        AUTO_FREE char *file = str_format("%s" SENTINEL_SUFFIX, backup->info->name);
        if (*start && text_starts_with(file, start)) {
            *out = backup;
            matches++;
        }
    }
    if (matches == 1)
        return NULL;
    return err_hint(matches
                        ? err_new(ERR_INVALID, "the names of %zu backups start with \"%s\"", matches, start)
                        : err_new(ERR_NOT_FOUND, "the archive holds no backup named \"%s\"", start),
                    "`wal-c backup-list` shows the names");
}

/* The backup that is named, or the first from that time on; NULL if none is so new. */
static err *find_point(const retention_plan *plan, const boundary_request *request, const stored_backup **out)
{
    instant time = 0;
    if (!*request->point || text_starts_with(request->point, "base"))
        return find_by_name(plan->stock, request->point, out);
    TRY(err_wrap(parse_when(request->point, plan->now, &time), "neither a backup's name nor a time"));
    if (time > plan->now)
        return err_new(ERR_INVALID, "%s is in the future", format_when(time).text);
    *out = NULL;
    VEC_EACH (backup, &plan->stock->backups) {
        instant taken = request->by_start_time ? backup->started : backup->finished;
        if (!*out && (taken == 0 || taken >= time))
            *out = backup;
    }
    return NULL;
}

err *delete_before_choose(retention_plan *plan, const void *boundary)
{
    const boundary_request *request = boundary;
    const stored_backup *first = NULL;
    TRY(plan_require_readable(plan));
    TRY(find_point(plan, request, &first));
    return keep_from(plan,
                     request->modifier == MODIFIER_FIND_FULL ? full_at_or_before(plan->stock, first) : first);
}

static const stored_backup *find_by_count(const inventory *stock, const boundary_request *request)
{
    unsigned counted = 0;
    for (size_t i = stock->backups.count; i-- > 0;) {
        const stored_backup *backup = &stock->backups.items[i];
        counted += request->modifier == MODIFIER_FULL ? is_sound_full(backup) : !backup->flaw;
        if (counted == request->count)
            return request->modifier == MODIFIER_FIND_FULL ? full_at_or_before(stock, backup) : backup;
    }
    return NULL;
}

err *delete_retain_choose(retention_plan *plan, const void *boundary)
{
    const boundary_request *request = boundary;
    const stored_backup *after = NULL;
    TRY(plan_require_readable(plan));
    if (request->point)
        TRY(find_point(plan, request, &after));
    const stored_backup *first = find_by_count(plan->stock, request);
    /* WAL-G steps forward to a full backup here, and so deletes incrementals that it was asked to keep. */
    if (first && after && after < first)
        first = request->modifier == MODIFIER_NONE ? after : full_at_or_before(plan->stock, after);
    return keep_from(plan, first);
}

err *delete_garbage_choose(retention_plan *plan, const void *garbage)
{
    const garbage_request *request = garbage;
    bool any_impermanent = false;
    TRY(plan_require_readable(plan));
    keep_every_backup(plan);
    VEC_EACH (backup, &plan->stock->backups) {
        any_impermanent |= backup->mark != MARK_PERMANENT;
        if (any_impermanent)
            plan_keep_wal_after(plan, backup, NULL);
    }
    if (!any_impermanent && !request->without_backup_check) {
        log_info("there is no backup that is not permanent; --without-backup-check goes on regardless");
        return NULL;
    }
    plan->expires_wal = request->wal;
    plan->clears_leftovers = request->leftovers;
    plan_keep_latest(plan);
    return NULL;
}
