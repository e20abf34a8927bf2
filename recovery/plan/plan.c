/*
 * Chooses the backup, the timeline and the last record of a recovery, from the archive's listings and WAL.
 *
 * PostgreSQL finds out that a target is out of reach only after the download and the replay, and takes a hole
 * in the WAL for its end. So both are settled here. A hole that would cost archived commits is an error,
 * unless the user accepts the loss or a primary can fill it. A target other than the end of a backup is
 * searched for in the WAL itself, newest first.
 */
#include "recovery/plan/plan.h"

#include <strings.h>

#include "archive/predecessor.h"
#include "base/log.h"
#include "recovery/plan/timeline_choice.h"
#include "recovery/plan/unreachable.h"
#include "wal/timeline/gaps.h"

typedef struct {
    const lineage *model;
    const succession *cluster;
    const new_server *server;
    const recovery_goal *goal;
    const backup_info *named_backup;
    const timeline *named_timeline;
    recovery_plan *plan;
} planner;

/* Just after an upgrade there are backups only in the old archive, so the hint names that. */
static err *require_backup(const lineage *model)
{
    AUTO_BUF buf advice = {0};
    if (model->backups.count == 0)
        predecessor_advise(model->archive, &advice);
    if (advice.length == 0)
        return lineage_require_backup(model);
    return err_hint(err_new(ERR_NOT_FOUND, "the archive holds no backup"),
                    "take one with `wal-c backup-push`%s", advice.data);
}

static err *look_up_names(planner *p, timeline_id on)
{
    const char *name = p->goal->backup;
    TRY(name && strcasecmp(name, LATEST_BACKUP) != 0 ? lineage_find_backup(p->model, name, &p->named_backup)
                                                     : require_backup(p->model));
    if (p->named_backup) {
        backup_chain members = {0};
        err *e = catalog_chain(&p->model->backups, p->named_backup, &members);
        VEC_FREE(&members);
        TRY(err_hint(e, "`wal-c status` shows the backups that can be restored"));
    }
    if (!on)
        return NULL;
    p->named_timeline = timeline_tree_find(&p->model->tree, on);
    if (p->named_timeline)
        return NULL;
    return err_hint(err_new(ERR_INVALID, "the archive has no timeline %u", on),
                    "`wal-c status` draws the timelines");
}

/*
 * Picks the oldest ancestor of the timeline that has all the WAL up to `needed`. On a newer one, the promoted
 * server's history would name forks that its replay never reached.
 */
static void narrow_timeline(const planner *p, lsn needed, bool may_end_at_fork)
{
    recovery_plan *plan = p->plan;
    VEC_EACH (span, &plan->timeline->history) {
        const timeline *t = timeline_tree_find(&p->model->tree, span->timeline);
        if (t && span->end >= needed + !may_end_at_fork && backup_lies_on(plan->backup, &t->history) &&
            timeline_reach(&p->model->tree, &t->history, plan->backup->start).end >= needed) {
            plan->timeline = t;
            return;
        }
    }
}

static err *choose_backup(planner *p)
{
    recovery_plan *plan = p->plan;
    const history *h = &plan->timeline->history;
    plan->backup = p->named_backup ? p->named_backup : lineage_newest_backup(p->model, h, LSN_NEVER);
    if (plan->backup && backup_lies_on(plan->backup, h))
        return NULL;
    const backup_info *other = p->named_backup ? p->named_backup : VEC_LAST(&p->model->backups);
    return err_hint(
        p->named_backup
            ? err_new(ERR_INVALID, "backup %s does not lead to timeline %u", other->name, plan->timeline->id)
            : err_new(ERR_INVALID, "no backup leads to timeline %u", plan->timeline->id),
        "`wal-c status` draws the timelines; --timeline %u follows that of backup %s", other->finish_timeline,
        other->name);
}

static const backup_info *backup_starting_after(const planner *p, lsn position)
{
    VEC_EACH (backup, &p->model->backups)
        if (backup->start > position && backup_lies_on(backup, &p->plan->timeline->history))
            return backup;
    return NULL;
}

static err *check_reach(const planner *p, const wal_reach *reach)
{
    const recovery_plan *plan = p->plan;
    label missing = timeline_segment_name(&p->model->tree, &plan->timeline->history, reach->end);
    label resumes = timeline_segment_name(&p->model->tree, &plan->timeline->history, reach->resumes);
    if (reach->end < plan->backup->finish)
        return err_hint(err_new(ERR_CORRUPT, "backup %s needs WAL segment %s, which is not in the archive",
                                plan->backup->name, missing.text),
                        "put the segment back if there is a copy, or name an older backup with --backup");
    if (p->goal->target.kind == TARGET_CONSISTENT || (!reach->resumes && !reach->gap))
        return NULL;
    const timeline_tree *tree = &p->model->tree;
    const history *h = &plan->timeline->history;
    if (reach->kind == GAP_UNREPLAYABLE && !p->goal->accept_gap)
        return err_hint(
            gap_error(tree, h, reach),
            "only a backup taken after that holds what was written then; --accept-gap recovers up "
            "to %s and gives up all that follows",
            format_lsn(reach->end).text);
    bool is_accepted = p->goal->accept_gap || p->server->upstream.primary;
    if (reach->expired && !is_accepted)
        return err_hint(
            err_new(ERR_INVALID, "the WAL after backup %s has expired, from %s on", plan->backup->name,
                    missing.text),
            "--to-consistent restores that backup as it was taken; a newer one reaches the present");
    if (reach->gap && !is_accepted)
        return err_hint(
            gap_error(tree, h, reach),
            "put the segment back if there is a copy; --accept-gap recovers up to %s and gives up "
            "all that follows",
            format_lsn(reach->end).text);
    /* Whatever the hole's cause, a finished backup behind it holds commits that this recovery would drop. */
    const backup_info *beyond = backup_starting_after(p, reach->end);
    if (beyond && !is_accepted)
        return err_hint(gap_error(tree, h, reach),
                        "backup %s lies beyond it; --to-consistent restores backup %s as it was taken",
                        beyond->name, plan->backup->name);
    if (!reach->resumes || reach->kind == GAP_UNREPLAYABLE) {
        log_and_free(LOG_WARNING, gap_error(tree, h, reach));
        return NULL;
    }
    log_warning("the archive's WAL ends before %s; later segments, from %s, cannot be used", missing.text,
                resumes.text);
    return NULL;
}

static err *stop_at_last_record(const planner *p)
{
    wal_path path = lineage_path(p->model, p->plan->timeline);
    wal_ending ending;
    TRY(replay_ending(&path, p->plan->end, &ending));
    p->plan->last_record = ending.last_record;
    p->plan->end = ending.end;
    return ending.last_record ? NULL : err_new(ERR_CORRUPT, "the WAL holds no whole record");
}

static err *plan_without_search(planner *p)
{
    recovery_plan *plan = p->plan;
    bool to_consistent = p->goal->target.kind == TARGET_CONSISTENT;
    plan->timeline = p->named_timeline;
    if (!plan->timeline && to_consistent && p->named_backup)
        TRY(lineage_timeline_after(p->model, p->named_backup, &plan->timeline));
    if (!plan->timeline)
        TRY(timeline_choose_cluster(p->model, p->cluster, &plan->timeline));
    TRY(choose_backup(p));
    wal_reach reach = timeline_reach(&p->model->tree, &plan->timeline->history, plan->backup->start);
    TRY(check_reach(p, &reach));
    plan->end = to_consistent ? plan->backup->finish : reach.end;
    /* The server notices that it is consistent only on reading a further record, and there may be none. */
    bool ends_with_wal = to_consistent && reach.end - plan->end < p->model->tree.segment_size;
    if (p->server->new_branch || ends_with_wal) {
        /* A standby's backup can end inside the checkpoint record that recovery starts from. */
        stop_point point = {0};
        wal_path path = lineage_path(p->model, plan->timeline);
        if (to_consistent)
            TRY(target_find(&path, plan->backup->start, reach.end, 0,
                            &(recovery_target){.kind = TARGET_LSN, .position = plan->end, .before = true},
                            &point));
        plan->end = MAX(plan->end, point.end);
        TRY(stop_at_last_record(p));
    }
    if (!new_server_is_standby(p->server))
        narrow_timeline(p, plan->end, to_consistent);
    return NULL;
}

/* The window's newest backup that has ended by `until` and `time`. A damaged one is the last resort. */
static const backup_info *backup_ending_by(const planner *p, const recovery_window *window, lsn until,
                                           instant time)
{
    const backup_info *damaged = NULL;
    for (size_t i = p->model->backups.count; i-- > 0;) {
        const backup_info *backup = &p->model->backups.items[i];
        bool in_window = catalog_chain_is_whole(&p->model->backups, backup) &&
                         backup_lies_on(backup, &window->timeline->history) &&
                         backup->start >= window->begin && backup->finish <= window->reach.end;
        if (!in_window || (p->named_backup && backup != p->named_backup) || backup->finish > until ||
            backup->finish_time > time)
            continue;
        if (!lineage_backup_damage(p->model, backup))
            return backup;
        damaged = damaged ? damaged : backup;
    }
    return damaged;
}

/* The WAL before `from` is shared with a timeline that has been searched already. */
static err *search_window(planner *p, const recovery_window *window, lsn from, stop_point *point)
{
    const recovery_target *target = &p->goal->target;
    const backup_info *earliest =
        target->kind == TARGET_TIME ? backup_ending_by(p, window, LSN_NEVER, target->time) : NULL;
    from = MAX(from, earliest ? earliest->start : window->begin);
    *point = (stop_point){0};
    if ((target->kind == TARGET_TIME && !earliest) || from >= window->reach.end)
        return NULL;
    wal_path path = lineage_path(p->model, window->timeline);
    return target_find(&path, from, window->reach.end, backup_complete_until(window->last), target, point);
}

static void take_point(const planner *p, const recovery_window *window, const stop_point *point,
                       lsn *too_early)
{
    const recovery_target *target = &p->goal->target;
    const backup_info *backup =
        backup_ending_by(p, window, point->end, target->kind == TARGET_TIME ? target->time : INT64_MAX);
    if (!backup) {
        *too_early = point->end;
        return;
    }
    recovery_plan *plan = p->plan;
    plan->backup = backup;
    plan->timeline = window->timeline;
    plan->end = point->end;
    plan->last_record = point->last_record;
    plan->stops_by_time = point->stopping_record_end && !p->server->new_branch;
    narrow_timeline(p, plan->stops_by_time ? point->stopping_record_end : point->end, true);
}

static lsn searched_until(const timeline_list *candidates, size_t index)
{
    lsn shared = 0;
    for (size_t i = 0; i < index; i++) {
        lsn diverges = timeline_divergence(candidates->items[i], candidates->items[index]);
        shared = MAX(shared, diverges);
    }
    return shared;
}

static err *search(planner *p, const timeline_list *candidates, lsn *too_early)
{
    recovery_windows windows = {0};
    err *e = NULL;
    bool settled = false;
    for (size_t i = 0; i < candidates->count && !e && !settled; i++) {
        lsn from = p->goal->target.kind == TARGET_TIME ? 0 : searched_until(candidates, i);
        windows.count = 0;
        lineage_windows(p->model, candidates->items[i], p->named_backup, &windows);
        for (size_t w = windows.count; w-- > 0 && !e && !settled;) {
            stop_point point;
            e = search_window(p, &windows.items[w], from, &point);
            if (!e && point.found && !(point.in_unused_space && p->plan->backup))
                take_point(p, &windows.items[w], &point, too_early);
            settled = p->plan->backup && point.found && !point.in_unused_space;
        }
    }
    VEC_FREE(&windows);
    return e;
}

static err *plan_by_search(planner *p)
{
    const recovery_target *target = &p->goal->target;
    timeline_list candidates = {0};
    lsn too_early = 0;
    err *e = NULL;
    if (p->named_timeline)
        VEC_PUSH(&candidates, p->named_timeline);
    else if (target->kind == TARGET_TIME)
        e = timelines_live_at(p->model, p->cluster, target->time, &candidates);
    else
        for (size_t i = p->model->tree.timelines.count; i-- > 0;)
            if (!timeline_was_given_up(p->model, p->cluster, &p->model->tree.timelines.items[i]))
                VEC_PUSH(&candidates, &p->model->tree.timelines.items[i]);
    if (!e)
        e = search(p, &candidates, &too_early);
    VEC_FREE(&candidates);
    if (!e && p->plan->backup && !p->named_timeline && target->kind != TARGET_TIME)
        e = timeline_require_common(p->model, p->cluster, p->plan->timeline, p->plan->end);
    if (e || p->plan->backup)
        return e;
    return target_unreachable(p->model, p->named_timeline, p->named_backup, target, too_early);
}

/* The same LSN or xid means something else on each side of a fork. */
static void mention_other_timelines(const planner *p)
{
    target_kind kind = p->goal->target.kind;
    if (p->named_timeline || (kind != TARGET_NONE && kind != TARGET_LSN && kind != TARGET_XID))
        return;
    const timeline *followed = p->plan->timeline;
    VEC_EACH (other, &p->model->tree.timelines) {
        lsn diverges = other == followed ? LSN_NEVER : timeline_divergence(followed, other);
        bool in_replay = diverges >= p->plan->backup->start && diverges <= p->plan->end;
        if (in_replay && (kind == TARGET_NONE || diverges < p->plan->end))
            log_info("timeline %u has other WAL from %s on, which --timeline %u would follow instead",
                     other->id, format_lsn(diverges).text, other->id);
    }
}

static void mention_damage(const planner *p)
{
    const recovery_plan *plan = p->plan;
    VEC_EACH (backup, &p->model->backups) {
        bool would_serve = !p->named_backup && backup > plan->backup && backup->finish <= plan->end &&
                           backup_lies_on(backup, &plan->timeline->history);
        const char *damage =
            backup == plan->backup || would_serve ? lineage_backup_damage(p->model, backup) : NULL;
        if (damage && would_serve)
            log_warning("passing over backup %s, which was found damaged: %s", backup->name, damage);
        else if (damage)
            log_warning("backup %s was found damaged, so this restore fails unless it has been mended: %s",
                        backup->name, damage);
    }
}

err *recovery_plan_make(const lineage *model, const succession *cluster, const restore_request *request,
                        timeline_id on, recovery_plan *out)
{
    planner p = {
        .model = model, .cluster = cluster, .server = &request->server, .goal = &request->goal, .plan = out};
    target_kind kind = request->goal.target.kind;
    *out = (recovery_plan){.goal = request->goal};
    TRY(look_up_names(&p, on));
    TRY(kind == TARGET_NONE || kind == TARGET_CONSISTENT ? plan_without_search(&p) : plan_by_search(&p));
    wal_reach rest = timeline_reach(&model->tree, &out->timeline->history, out->end - 1);
    out->gap_follows = rest.resumes || rest.gap;
    mention_damage(&p);
    mention_other_timelines(&p);
    return NULL;
}
