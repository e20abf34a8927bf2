#include "upkeep/retention/safeguard.h"

#include "backup/catalog/gaps.h"

/*
 * What must stay recoverable: `timeline`, or if the WAL cannot be interpreted, the timeline that `removed`
 * ends on.
 */
typedef struct {
    const timeline *timeline;
    const stored_backup *removed;
} way_back;

static bool is_on(const way_back *way, const stored_backup *backup)
{
    const backup_info *own = backup->info;
    if (way->timeline)
        return backup_lies_on(own, &way->timeline->history);
    return way->removed && own->finish_timeline == way->removed->info->finish_timeline &&
           own->system_id == way->removed->info->system_id;
}

/* A backup that stays no longer leads to the present once the WAL after it is deleted. */
static bool loses_its_wal(const retention_plan *plan, const way_back *way, const stored_backup *backup)
{
    const history *h = way->timeline ? &way->timeline->history : NULL;
    return h && plan->expires_wal && !plan_keeps_wal_from(plan, h, backup->info->start) &&
           !timeline_reach(&plan->stock->model.tree, h, backup->info->start).gap;
}

/* A backup that has its files here comes before any snapshot, and otherwise the newer one does. */
static bool matters_more(const stored_backup *backup, const stored_backup *other)
{
    return backup->is_snapshot != other->is_snapshot ? other->is_snapshot
                                                     : backup->info->start >= other->info->start;
}

static const stored_backup *newest_removed(const retention_plan *plan, const way_back *way)
{
    const stored_backup *newest = NULL;
    VEC_EACH (backup, &plan->stock->backups)
        if (!backup->flaw && is_on(way, backup) &&
            (plan_removes_backup(plan, backup) || loses_its_wal(plan, way, backup)) &&
            (!newest || matters_more(backup, newest)))
            newest = backup;
    return newest;
}

static bool can_stand_in(const retention_plan *plan, const way_back *way, const stored_backup *backup)
{
    const lineage *model = &plan->stock->model;
    lsn start = backup->info->start, other = way->removed->info->start;
    if (backup->flaw || backup->failed_reading || plan_removes_backup(plan, backup) || !is_on(way, backup))
        return false;
    /* Nothing here can read a snapshot back, so one replaces only another. */
    if (backup->is_snapshot && !way->removed->is_snapshot)
        return false;
    if (!way->timeline)
        return true;
    const history *h = &way->timeline->history;
    if (!plan_keeps_wal_from(plan, h, start))
        return false;
    return start >= other ||
           (timeline_reach(&model->tree, h, start).end >= timeline_reach(&model->tree, h, other).end &&
            !lineage_wal_damage(model, h, start, other));
}

/* A reading counts only for what was stored by then. */
static bool member_was_read(const stored_backup *member)
{
    instant read = member->info->read_back;
    return read && (!member->folder || member->folder->last_content_write <= read);
}

static bool wal_was_read(const inventory *stock, const backup_info *backup, const wal_ranges *wal)
{
    if (!backup->wal_read_back)
        return false;
    VEC_EACH (stored, &stock->wal)
        if (stored->holds_records && stored->modified > backup->wal_read_back &&
            wal_ranges_hold(wal, stored->timeline, stored->position))
            return false;
    return true;
}

void safeguard_unread(const inventory *stock, const needed_proof *proof, backup_chain *members,
                      wal_ranges *wal)
{
    const lineage *model = &stock->model;
    const backup_info *backup = proof->stand_in->info;
    uint32_t size = model->tree.segment_size;
    AUTO_WAL_RANGES wal_ranges missing = {0};
    for (const stored_backup *member = proof->stand_in; member; member = member->parent)
        if (!member_was_read(member))
            VEC_PUSH(members, member->info);
    if (!proof->timeline)
        return;
    lineage_backup_wal(model, backup, wal, &missing);
    if (wal_was_read(stock, backup, wal))
        wal_ranges_free(wal);
    /* A stand-in that is older than the removed backup must also replay the WAL between the two. */
    for (lsn at = round_up(backup->finish, size); at < proof->removed->info->start; at += size) {
        segment_source source = timeline_segment_source(&model->tree, &proof->timeline->history, at);
        if (source.timeline)
            wal_ranges_add(wal, (wal_range){source.timeline, at, at + size});
    }
    wal_ranges_remove_all(wal, &stock->sound_wal);
}

static bool is_proven(const inventory *stock, const needed_proof *proof)
{
    backup_chain members = {0};
    AUTO_WAL_RANGES wal_ranges wal = {0};
    if (proof->stand_in->is_snapshot)
        return true;
    if (!member_was_read(proof->stand_in))
        return false;
    safeguard_unread(stock, proof, &members, &wal);
    bool proven = members.count + wal.count == 0;
    VEC_FREE(&members);
    return proven;
}

static const stored_backup *full_of(const stored_backup *backup)
{
    while (backup->parent)
        backup = backup->parent;
    return backup;
}

/*
 * Returns why the removed backup must stay after all, or KEEP_REASON_COUNT if it need not or that depends on
 * `next`. Without the key nothing can be read, and the best that remains is to leave two chains.
 */
static keep_reason judge(const retention_plan *plan, const way_back *way, needed_proof *next)
{
    const inventory *stock = plan->stock;
    const stored_backup *unread = NULL, *unreadable = NULL;
    bool has_two_chains = false;
    for (size_t i = stock->backups.count; i-- > 0;) {
        const stored_backup *backup = &stock->backups.items[i];
        if (!can_stand_in(plan, way, backup))
            continue;
        if (is_proven(stock, &(needed_proof){backup, way->removed, way->timeline}))
            return KEEP_REASON_COUNT;
        has_two_chains |= unreadable && backup->lacks_key && full_of(unreadable) != full_of(backup);
        unreadable = !unreadable && backup->lacks_key ? backup : unreadable;
        unread = !unread && !backup->lacks_key ? backup : unread;
    }
    if (unread && !has_two_chains)
        *next = (needed_proof){unread, way->removed, way->timeline};
    return unread || has_two_chains ? KEEP_REASON_COUNT : unreadable ? KEPT_UNVERIFIED : KEPT_LATEST;
}

static err *guard(retention_plan *plan, way_back way, needed_proof *next)
{
    for (const stored_backup *removed, *kept = NULL;
         !next->stand_in && (removed = newest_removed(plan, &way)) && removed != kept; kept = removed) {
        way.removed = removed;
        keep_reason reason = judge(plan, &way, next);
        if (reason == KEEP_REASON_COUNT)
            break;
        plan_keep(plan, removed, reason);
        plan_keep_wal_after(plan, removed, way.timeline);
        TRY(plan_close(plan));
    }
    return NULL;
}

/*
 * Only `delete target` runs on such an archive. It guards the newest cluster alone, so that an earlier
 * cluster's backups can be deleted.
 */
static err *guard_without_timelines(retention_plan *plan, needed_proof *next)
{
    instant newest = 0;
    uint64_t cluster = 0;
    VEC_EACH (backup, &plan->stock->backups) {
        cluster = backup->info->finish_time >= newest ? backup->info->system_id : cluster;
        newest = MAX(newest, backup->info->finish_time);
    }
    VEC_EACH (backup, &plan->stock->backups)
        if (!backup->flaw && plan_removes_backup(plan, backup) && backup->info->system_id == cluster)
            TRY(guard(plan, (way_back){.removed = backup}, next));
    return NULL;
}

err *safeguard_plan(retention_plan *plan, needed_proof *next)
{
    const inventory *stock = plan->stock;
    *next = (needed_proof){0};
    if (plan->gives_up_newest)
        return NULL;
    if (stock->wal_problem)
        return guard_without_timelines(plan, next);
    VEC_EACH (id, &stock->kept_timelines)
        TRY(guard(plan, (way_back){timeline_tree_find(&stock->model.tree, *id)}, next));
    return NULL;
}
