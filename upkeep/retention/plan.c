/*
 * Works out what must stay, once a policy or a form of `delete` has chosen the backups that it wants.
 *
 * Deleting too much cannot be undone, so every step here only adds to what is kept, and doubt keeps more:
 * - A kept backup keeps its parents, and the WAL that makes it consistent.
 * - Permanent backups, branches, unfinished directories and running jobs keep what they read.
 * - What a mirror has not caught up with stays, unless the user has named that very backup.
 * - A folder without a sentinel may be a backup that WAL-G is still writing. It is treated as a running job
 *   until something shows that it was abandoned.
 */
#include "upkeep/retention/plan.h"

#include <string.h>

#include "base/text.h"

/* A standby's backup can end inside the checkpoint record that recovery starts from. */
#define CHECKPOINT_MARGIN (8 * KIB)
/* WAL-G takes no lease, so only a long silence shows that one of its backups has failed. */
#define ABANDONED_AFTER (24 * 3600 * MICROS_PER_SECOND)

const char *keep_reason_name(keep_reason reason)
{
    static const char *const names[KEEP_REASON_COUNT] = {
        "untouched",           "retained",    "keep-full",   "keep-window",    "keep-daily",   "keep-weekly",
        "keep-monthly",        "keep-yearly", "latest",      "last-undamaged", "unverified",   "permanent",
        "unreadable-metadata", "branch",      "running-job", "held",           "not-mirrored", "parent"};
    return names[reason];
}

retention_plan plan_new(const inventory *stock, instant now)
{
    return (retention_plan){stock, now, mem_zeroed(stock->backups.count + 1, sizeof(unsigned))};
}

void plan_free(retention_plan *plan)
{
    free(plan->reasons);
    wal_ranges_free(&plan->needed_wal);
    strings_free(&plan->targets);
}

err *plan_require_sentinels(const retention_plan *plan)
{
    VEC_EACH (name, &plan->stock->unreadable)
        return err_hint(
            err_new(ERR_CORRUPT, "the sentinel of backup %s is damaged, so what it needs is unknown", *name),
            "put it back if there is a copy, or give the backup up with `wal-c delete target %s`", *name);
    return NULL;
}

err *plan_require_readable(const retention_plan *plan)
{
    const inventory *stock = plan->stock;
    TRY(plan_require_sentinels(plan));
    TRY(catalog_check_one_cluster(&stock->model.backups));
    if (stock->wal_problem)
        return err_hint(err_new(ERR_CORRUPT, "cannot tell which WAL the backups need: %s",
                                err_message(stock->wal_problem)),
                        "`wal-c delete target` still removes single backups");
    if (stock->backups.count == 0 || plan_newest_backup(plan, NULL, INT64_MAX, false))
        return NULL;
    const stored_backup *last = VEC_LAST(&stock->backups);
    return err_hint(err_new(ERR_CORRUPT, "no backup can be restored; as for the newest, %s, %s",
                            last->info->name, last->flaw),
                    "take one with `wal-c backup-push`");
}

void plan_keep(retention_plan *plan, const stored_backup *backup, keep_reason reason)
{
    if (backup)
        plan->reasons[backup - plan->stock->backups.items] |= 1U << reason;
}

static wal_range whole_segments(const retention_plan *plan, timeline_id id, lsn from, lsn until)
{
    uint32_t size = plan->stock->model.tree.segment_size;
    return (wal_range){id, segment_start(from, size), until == LSN_NEVER ? until : round_up(until, size)};
}

static void add_segments(const retention_plan *plan, timeline_id id, lsn from, lsn until, wal_ranges *set)
{
    if (from < until)
        wal_ranges_add(set, whole_segments(plan, id, from, until));
}

/* The segment with a fork is needed on both sides, since either file may have to stand in for the other. */
static void add_along(const retention_plan *plan, const history *h, lsn from, lsn until, wal_ranges *set)
{
    if (from >= until)
        return;
    wal_range wanted = whole_segments(plan, 0, from, until);
    VEC_EACH (span, h)
        add_segments(plan, span->timeline, MAX(wanted.begin, span->begin), MIN(wanted.end, span->end), set);
}

bool plan_keeps_wal_from(const retention_plan *plan, const history *h, lsn from)
{
    AUTO_WAL_RANGES wal_ranges removed = {0};
    add_along(plan, h, from, LSN_NEVER, &removed);
    wal_ranges_remove_all(&removed, &plan->needed_wal);
    return !plan->expires_wal || removed.count == 0;
}

static void need_from_backup(retention_plan *plan, const backup_info *info, const timeline *only, lsn until)
{
    VEC_EACH (t, &plan->stock->model.tree.timelines)
        if ((!only || t == only) && backup_lies_on(info, &t->history))
            add_along(plan, &t->history, info->start, until, &plan->needed_wal);
}

void plan_keep_wal_after(retention_plan *plan, const stored_backup *backup, const timeline *only)
{
    if (!backup)
        return;
    need_from_backup(plan, backup->info, only, LSN_NEVER);
    plan->boundary = plan->boundary ? MIN(plan->boundary, backup->info->start) : backup->info->start;
}

const stored_backup *plan_newest_backup(const retention_plan *plan, const timeline *t, instant time,
                                        bool among_kept)
{
    for (size_t i = plan->stock->backups.count; i-- > 0;) {
        const stored_backup *backup = &plan->stock->backups.items[i];
        if (!backup->flaw && backup->finished <= time && (!t || backup_lies_on(backup->info, &t->history)) &&
            !(among_kept && plan_removes_backup(plan, backup)))
            return backup;
    }
    return NULL;
}

/* If the latest backup has damaged pages, only replay from a backup before the damage gives sound ones. */
static void keep_undamaged(retention_plan *plan, const stored_backup *latest, const timeline *t)
{
    if (latest->info->damaged_pages == 0)
        return;
    for (size_t i = (size_t)(latest - plan->stock->backups.items); i-- > 0;) {
        const stored_backup *backup = &plan->stock->backups.items[i];
        if (backup->flaw || backup->info->damaged_pages > 0 || !backup_lies_on(backup->info, &t->history))
            continue;
        plan_keep(plan, backup, KEPT_UNDAMAGED);
        plan_keep_wal_after(plan, backup, t);
        return;
    }
}

/*
 * Later backups stay even if they cannot be restored now: their WAL may still arrive, or they may be
 * repaired.
 */
static void keep_from_base(retention_plan *plan, const stored_backup *base, const timeline *t)
{
    for (const stored_backup *backup = base; backup <= VEC_LAST(&plan->stock->backups); backup++) {
        if (t && !backup_lies_on(backup->info, &t->history))
            continue;
        plan_keep(plan, backup, KEPT_LATEST);
        plan_keep_wal_after(plan, backup, t);
    }
}

void plan_keep_latest(retention_plan *plan)
{
    const inventory *stock = plan->stock;
    const stored_backup *last = plan_newest_backup(plan, NULL, INT64_MAX, false);
    VEC_EACH (id, &stock->kept_timelines) {
        const timeline *t = timeline_tree_find(&stock->model.tree, *id);
        const stored_backup *base = plan_newest_backup(plan, t, INT64_MAX, false);
        if (base) {
            keep_from_base(plan, base, t);
            keep_undamaged(plan, base, t);
        } else if (last) {
            /*
             * No backup leads to this timeline, but one may once a missing history file or object is put
             * back.
             */
            keep_from_base(plan, stock->backups.items, t);
            keep_from_base(plan, last, NULL);
            add_along(plan, &t->history, 0, LSN_NEVER, &plan->needed_wal);
        }
    }
}

static const branch_record *find_branch(const inventory *stock, const char *name)
{
    VEC_EACH (branch, &stock->branches)
        if (text_equal(branch->name, name))
            return branch;
    return NULL;
}

/* A nested branch reads from this archive only what every branch between the two inherits as well. */
static void hold_for_branch(retention_plan *plan, const branch_record *branch)
{
    const inventory *stock = plan->stock;
    const char *here = archive_branch_name(stock->model.archive);
    timeline_id last = UINT32_MAX;
    lsn until = LSN_NEVER;
    const branch_record *ancestor = branch;
    for (size_t steps = 0; ancestor && steps <= stock->branches.count; steps++) {
        last = MIN(last, history_timeline(&ancestor->inherited));
        until = MIN(until, branch_fork(ancestor));
        if (text_equal(ancestor->parent, here))
            break;
        ancestor = find_branch(stock, ancestor->parent);
    }
    if (!ancestor)
        return;
    history read_here = branch->inherited;
    while (read_here.count > 0 && VEC_LAST(&read_here)->timeline > last)
        read_here.count--;
    add_along(plan, &read_here, inventory_name_start(stock, branch->backup), until, &plan->needed_wal);
    if (text_equal(branch->backup_home, here))
        plan_keep(plan, inventory_backup(stock, branch->backup), KEPT_BRANCH);
}

/* The job's timeline may be so new that the archive does not know its ancestry yet. */
static void hold_for_job(retention_plan *plan, const char *name, const char *reads)
{
    const inventory *stock = plan->stock;
    lsn from = MIN(inventory_name_start(stock, name), reads ? inventory_name_start(stock, reads) : LSN_NEVER);
    plan_keep(plan, inventory_backup(stock, name), KEPT_RUNNING);
    plan_keep(plan, inventory_backup(stock, reads), KEPT_RUNNING);
    VEC_EACH (t, &stock->model.tree.timelines)
        add_segments(plan, t->id, from, LSN_NEVER, &plan->needed_wal);
}

/* A recovering server, or `copy`, holds the WAL from a position, which its lease gives as a backup's name. */
static void hold_for_reader(retention_plan *plan, const leased_job *job)
{
    const inventory *stock = plan->stock;
    lsn from = inventory_name_start(stock, job->backup);
    VEC_EACH (t, &stock->model.tree.timelines)
        add_segments(plan, t->id, from, LSN_NEVER, &plan->needed_wal);
    VEC_EACH (backup, &stock->backups)
        if (job->kind == JOB_READS_ALL && backup->info->start >= from)
            plan_keep(plan, backup, KEPT_RUNNING);
}

typedef enum { FOLDER_IN_USE, FOLDER_MAYBE_RUNNING, FOLDER_ABANDONED } folder_state;

static folder_state state_of(const retention_plan *plan, const backup_folder *folder)
{
    const inventory *stock = plan->stock;
    label segment = backup_name_segment(folder->name);
    bool had_lease = folder->has_index;
    VEC_EACH (job, &stock->jobs) {
        if (job->kind != JOB_WRITES)
            continue;
        if (job->live && text_equal(backup_name_segment(job->backup).text, segment.text))
            return FOLDER_IN_USE;
        had_lease |= text_equal(job->backup, folder->name);
    }
    if (inventory_backup(stock, folder->name) || strings_contain(&stock->unreadable, folder->name))
        return FOLDER_IN_USE;
    bool dead = had_lease || strings_contain(&stock->expired.removing, folder->name) ||
                plan->now - folder->last_write > ABANDONED_AFTER ||
                inventory_name_start(stock, folder->name) <
                    segment_start(plan->boundary, stock->model.tree.segment_size);
    return dead ? FOLDER_ABANDONED : FOLDER_MAYBE_RUNNING;
}

/* An incremental's name ends with its parent's segment, which tells what the unfinished backup builds on. */
static void hold_for_folder(retention_plan *plan, const backup_folder *folder)
{
    const char *delta = strstr(folder->name, "_D_");
    hold_for_job(plan, folder->name, NULL);
    VEC_EACH (backup, &plan->stock->backups)
        if (delta && text_equal(backup_name_segment(backup->info->name).text, delta + strlen("_D_")))
            hold_for_job(plan, folder->name, backup->info->name);
}

/* NULL if the backup is another archive's, or is gone. */
static const stored_backup *held_backup(const inventory *stock, const fill_hold *held)
{
    bool is_here = text_equal(held->home, archive_branch_name(stock->model.archive));
    return is_here ? inventory_backup(stock, held->backup) : NULL;
}

/* A damaged record does not say which backup its directory reads, so it keeps them all. */
static bool holds(const inventory *stock, const fill_hold *held, const stored_backup *backup)
{
    return held->backup ? backup == held_backup(stock, held) : !backup->inherited;
}

static void hold_for_users(retention_plan *plan)
{
    const inventory *stock = plan->stock;
    VEC_EACH (backup, &stock->backups)
        if (backup->mark != MARK_NONE)
            plan_keep(plan, backup, backup->mark == MARK_PERMANENT ? KEPT_PERMANENT : KEPT_MARK_UNKNOWN);
    VEC_EACH (branch, &stock->branches)
        hold_for_branch(plan, branch);
    VEC_EACH (held, &stock->holds)
        VEC_EACH (backup, &stock->backups)
            if (holds(stock, held, backup))
                plan_keep(plan, backup, KEPT_HELD);
    VEC_EACH (job, &stock->jobs)
        if (job->live && (job->kind == JOB_WRITES || job->kind == JOB_READS))
            hold_for_job(plan, job->backup, job->reads);
        else if (job->live)
            hold_for_reader(plan, job);
    VEC_EACH (folder, &stock->folders)
        if (state_of(plan, folder) == FOLDER_MAYBE_RUNNING)
            hold_for_folder(plan, folder);
}

static void hold_for_peers(retention_plan *plan)
{
    const inventory *stock = plan->stock;
    VEC_EACH (backup, &stock->backups)
        if (!backup->inherited && !strings_contain(&plan->targets, backup->info->name) &&
            owed_backup(&stock->peers, backup->info->name))
            plan_keep(plan, backup, KEPT_MIRROR);
    VEC_EACH (t, &stock->model.tree.timelines)
        owed_add_wal(&stock->peers, t->id, &plan->needed_wal);
}

static err *refuse_target(const inventory *stock, const char *name, unsigned reasons)
{
    VEC_EACH (held, &stock->holds) {
        AUTO_FREE char *holder = fill_hold_describe(held);
        if (holds(stock, held, inventory_backup(stock, name)))
            return fill_hold_advise(err_new(ERR_CONFLICT, "%s %s from backup %s", holder,
                                            held->backup ? "reads" : "may read", name),
                                    held);
    }
    if (reasons & 1U << KEPT_BRANCH)
        return err_hint(err_new(ERR_CONFLICT, "a branch was made from backup %s", name),
                        "`wal-c branch list` shows which; delete that first");
    if (reasons & 1U << KEPT_RUNNING)
        return err_hint(err_new(ERR_CONFLICT, "a running job reads or builds on backup %s", name),
                        "wait for it to end");
    if (reasons & 1U << KEPT_LATEST)
        return err_hint(
            err_new(ERR_CONFLICT, "without %s no backup would lead to the newest WAL of its timeline", name),
            "take another first with `wal-c backup-push`, or use `wal-c delete everything`");
    if (reasons & 1U << KEPT_UNVERIFIED)
        return err_hint(
            err_new(ERR_KEY, "the backup that would replace %s cannot be read back without the key", name),
            "run this where the key is set");
    return err_hint(err_new(ERR_CONFLICT, "backup %s %s", name,
                            reasons & 1U << KEPT_PERMANENT
                                ? "is permanent"
                                : "may be permanent: its metadata.json is unreadable"),
                    "`wal-c backup-mark --impermanent %s` takes the mark off", name);
}

err *plan_close(retention_plan *plan)
{
    const inventory *stock = plan->stock;
    hold_for_users(plan);
    hold_for_peers(plan);
    VEC_EACH (backup, &stock->backups)
        for (const stored_backup *member = backup->parent;
             member && plan_reasons(plan, backup) && !(plan_reasons(plan, member) & 1U << KEPT_PARENT);
             member = member->parent)
            plan_keep(plan, member, KEPT_PARENT);
    VEC_EACH (backup, &stock->backups)
        if (plan_reasons(plan, backup))
            need_from_backup(plan, backup->info, NULL, backup->info->finish + CHECKPOINT_MARGIN);
    /* A target's children are targets too, so name the one that is kept for a reason of its own. */
    VEC_EACH (name, &plan->targets) {
        unsigned reasons = plan_reasons(plan, inventory_backup(stock, *name)) & ~(1U << KEPT_PARENT);
        if (reasons)
            return refuse_target(stock, *name, reasons);
    }
    return NULL;
}

bool plan_removes_wal(const retention_plan *plan, const stored_wal *stored)
{
    const lineage *model = &plan->stock->model;
    /* A timeline that began while the archive was being read has not been planned for. */
    return plan->expires_wal && timeline_tree_find(&model->tree, stored->timeline) &&
           !wal_ranges_hold(&plan->needed_wal, stored->timeline, stored->position);
}

bool plan_removes_leftover(const retention_plan *plan, const backup_folder *folder)
{
    return (plan->clears_leftovers || strings_contain(&plan->stock->expired.removing, folder->name)) &&
           state_of(plan, folder) == FOLDER_ABANDONED;
}

/* Whole stretches count as expired, so a segment that had been lost from one is no longer reported. */
void plan_expired_wal(const retention_plan *plan, wal_ranges *out)
{
    const timeline_tree *tree = &plan->stock->model.tree;
    AUTO_WAL_RANGES wal_ranges unneeded = {0};
    VEC_EACH (t, &tree->timelines)
        if (plan->expires_wal && t->runs.count > 0 && !archive_inherits(plan->stock->model.archive, t->id))
            wal_ranges_add(&unneeded,
                           (wal_range){t->id, segment_start(VEC_LAST(&t->history)->begin, tree->segment_size),
                                       VEC_LAST(&t->runs)->end});
    wal_ranges_remove_all(&unneeded, &plan->needed_wal);
    VEC_EACH (range, &plan->stock->expired.wal)
        wal_ranges_add(out, *range);
    VEC_EACH (t, &tree->timelines)
        VEC_EACH (run, &t->runs)
            wal_ranges_remove(out, (wal_range){t->id, run->begin, run->end});
    VEC_EACH (range, &unneeded)
        wal_ranges_add(out, *range);
}
