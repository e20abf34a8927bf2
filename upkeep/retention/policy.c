#include "upkeep/retention/policy.h"

#include "base/text.h"
#include "upkeep/retention/plan.h"

static bool limits_backups(const retention_policy *policy)
{
    return policy->full || policy->window > 0 || policy->daily || policy->weekly || policy->monthly ||
           policy->yearly;
}

bool policy_is_empty(const retention_policy *policy)
{
    return !limits_backups(policy) && policy->wal <= 0;
}

/* The WAL after the backup stays too, unless --keep-wal decides that. `t` is as for `keep_by_count`. */
static void keep_with_wal(retention_plan *plan, const retention_policy *policy, const stored_backup *backup,
                          const timeline *t, keep_reason reason)
{
    plan_keep(plan, backup, reason);
    if (policy->wal <= 0)
        plan_keep_wal_after(plan, backup, t);
}

static bool leads_to(const stored_backup *backup, const timeline *t)
{
    return !t || backup_lies_on(backup->info, &t->history);
}

static void keep_fulls(retention_plan *plan, const retention_policy *policy, const timeline *t)
{
    unsigned counted = 0;
    for (size_t i = plan->stock->backups.count; i-- > 0 && counted < policy->full;) {
        const stored_backup *backup = &plan->stock->backups.items[i];
        if (!leads_to(backup, t))
            continue;
        keep_with_wal(plan, policy, backup, t, KEPT_FULL);
        counted += !backup->flaw && !backup->info->parent;
    }
}

/*
 * Keeps the newest backup of each of `count` periods that have one. `period` is the strftime format of their
 * names.
 */
static void keep_one_each(retention_plan *plan, const retention_policy *policy, const timeline *t,
                          const char *period, unsigned count, keep_reason reason)
{
    label previous = {""};
    for (size_t i = plan->stock->backups.count; i-- > 0 && count > 0;) {
        const stored_backup *backup = &plan->stock->backups.items[i];
        label own = format_instant_as(backup->started, period);
        if (backup->flaw || !leads_to(backup, t) || text_equal(own.text, previous.text))
            continue;
        keep_with_wal(plan, policy, backup, t, reason);
        previous = own;
        count--;
    }
}

/* Counts the backups that lead to a timeline, or with NULL all of them. */
static void keep_by_count(retention_plan *plan, const retention_policy *policy, const timeline *t)
{
    keep_fulls(plan, policy, t);
    keep_one_each(plan, policy, t, "%F", policy->daily, KEPT_DAILY);
    keep_one_each(plan, policy, t, "%G-%V", policy->weekly, KEPT_WEEKLY);
    keep_one_each(plan, policy, t, "%Y-%m", policy->monthly, KEPT_MONTHLY);
    keep_one_each(plan, policy, t, "%Y", policy->yearly, KEPT_YEARLY);
}

/*
 * Whether the cluster may have been on this timeline after `cutoff`, so that the window must cover it. It had
 * left the timeline if a later one had a backup by then, unless this one is a kept timeline or has newer
 * backups.
 */
static bool may_be_live_after(const retention_plan *plan, const timeline *t, instant cutoff)
{
    const stored_backup *last = plan_newest_backup(plan, NULL, cutoff, false);
    VEC_EACH (backup, &plan->stock->backups)
        if (backup->finished > cutoff && backup->info->finish_timeline == t->id)
            return true;
    return inventory_keeps_timeline(plan->stock, t->id) || !last || t->id >= last->info->finish_timeline;
}

static instant seconds_ago(const retention_plan *plan, double seconds)
{
    return plan->now - (instant)(seconds * 1e6);
}

static void keep_window(retention_plan *plan, const retention_policy *policy)
{
    instant cutoff = seconds_ago(plan, policy->window);
    VEC_EACH (backup, &plan->stock->backups)
        if (backup->finished > cutoff)
            keep_with_wal(plan, policy, backup, NULL, KEPT_WINDOW);
    VEC_EACH (t, &plan->stock->model.tree.timelines) {
        if (!may_be_live_after(plan, t, cutoff))
            continue;
        const stored_backup *base = plan_newest_backup(plan, t, cutoff, false);
        plan_keep(plan, base, KEPT_WINDOW);
        if (policy->wal <= 0)
            plan_keep_wal_after(plan, base, t);
    }
}

static void keep_recent_wal(retention_plan *plan, instant cutoff)
{
    VEC_EACH (backup, &plan->stock->backups)
        if (backup->finished > cutoff && !plan_removes_backup(plan, backup))
            plan_keep_wal_after(plan, backup, NULL);
    VEC_EACH (t, &plan->stock->model.tree.timelines)
        if (may_be_live_after(plan, t, cutoff))
            plan_keep_wal_after(plan, plan_newest_backup(plan, t, cutoff, true), t);
}

static err *require_times(const inventory *stock, const retention_policy *policy)
{
    retention_policy by_time = *policy;
    by_time.full = 0;
    VEC_EACH (backup, &stock->backups)
        if (!backup->finished && !policy_is_empty(&by_time))
            return err_hint(
                err_new(ERR_INVALID, "backup %s does not say when it was taken", backup->info->name),
                "expire by --keep-full alone until it has gone");
    return NULL;
}

err *policy_choose(retention_plan *plan, const void *request)
{
    const retention_policy *policy = request;
    TRY(plan_require_readable(plan));
    TRY(require_times(plan->stock, policy));
    plan->clears_leftovers = true;
    plan->expires_wal = plan->stock->backups.count > 0;
    VEC_EACH (backup, &plan->stock->backups)
        if (!limits_backups(policy))
            plan_keep(plan, backup, KEPT_UNNAMED);
    keep_by_count(plan, policy, NULL);
    /* Another primary's backups must not use up the cluster's count. */
    VEC_EACH (id, &plan->stock->kept_timelines)
        keep_by_count(plan, policy, timeline_tree_find(&plan->stock->model.tree, *id));
    if (policy->window > 0)
        keep_window(plan, policy);
    plan_keep_latest(plan);
    if (policy->wal > 0)
        keep_recent_wal(plan, seconds_ago(plan, policy->wal));
    return NULL;
}
