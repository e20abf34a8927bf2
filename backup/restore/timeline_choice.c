#include "backup/restore/timeline_choice.h"

#include "base/log.h"
#include "base/when.h"

static lsn head_of(const timeline *t)
{
    return MIN(timeline_extent(t).end, t->ends_at);
}

lsn timeline_divergence(const timeline *followed, const timeline *other)
{
    lsn shared = 0;
    VEC_EACH (span, &other->history) {
        const history_span *same = history_find(&followed->history, span->timeline);
        shared = same ? MIN(same->end, span->end) : shared;
    }
    return head_of(other) > shared ? shared : LSN_NEVER;
}

/* By its first record, which may give whole seconds only. 0 if none of its WAL is there. */
static err *find_birth(const lineage *model, const timeline *t, instant *birth)
{
    wal_path path = lineage_path(model, t);
    *birth = 0;
    if (head_of(t) == 0)
        return NULL;
    return replay_first_time(&path, MAX(VEC_LAST(&t->history)->begin, timeline_extent(t).begin), birth);
}

static err *find_ending(const lineage *model, const timeline *t, wal_ending *ending)
{
    wal_path path = lineage_path(model, t);
    *ending = (wal_ending){0};
    return head_of(t) ? replay_ending(&path, head_of(t), ending) : NULL;
}

static const backup_info *last_backup_taken(const lineage *model)
{
    const backup_info *last = NULL;
    VEC_EACH (backup, &model->backups)
        last = !last || backup->finish_time > last->finish_time ? backup : last;
    return last;
}

static err *demand_choice(const timeline *newest, const timeline *other, const char *evidence)
{
    return err_hint(
        err_new(ERR_CONFLICT, "timelines %u and %u may both be the cluster: %u is the newer, but %s",
                other->id, newest->id, newest->id, evidence),
        "a copy or an old primary has been writing to the archive; look at `wal-c status`, then choose "
        "with --timeline %u or --timeline %u",
        other->id, newest->id);
}

/* An abandoned timeline has been silent `since` its successor began. 0 if that is not known. */
static err *refuse_rival(const lineage *model, const timeline *newest, instant since, const timeline *other)
{
    lsn diverges = timeline_divergence(newest, other);
    const backup_info *backup = last_backup_taken(model);
    if (diverges == LSN_NEVER)
        return NULL;
    instant later = since + MICROS_PER_SECOND;
    if (backup && backup->finish_timeline == other->id && backup->finish > diverges &&
        (since == 0 || backup->start_time >= later))
        return demand_choice(newest, other, "the last backup was taken on the other");
    wal_ending ending = {0};
    if (since > 0)
        TRY(find_ending(model, other, &ending));
    if (ending.last_commit < diverges || ending.commit_time < later)
        return NULL;
    AUTO_FREE char *evidence =
        str_format("the other went on committing until %s", format_when(ending.commit_time).text);
    return demand_choice(newest, other, evidence);
}

/* Backups run by the clock on a stray server too. Unreadable WAL of another timeline must not stop a restore.
 */
static err *refuse_rival_after(const lineage *model, const timeline *t, const backup_info *backup,
                               const timeline *other)
{
    err *e = refuse_rival(model, t, backup->finish_time, other);
    if (err_is(e, ERR_CONFLICT) || err_is(e, ERR_CANCELLED))
        return e;
    log_and_free(LOG_WARNING, err_wrap(e, "see whether timeline %u is still being written", other->id));
    return NULL;
}

static err *refuse_rivals_of(const lineage *model, const timeline *t, bool is_followed)
{
    const backup_info *backup = last_backup_taken(model);
    const timeline *backed_up = backup ? timeline_tree_find(&model->tree, backup->finish_timeline) : NULL;
    /* The last backup settles what was contested before it. */
    bool settled = backed_up && history_find(&backed_up->history, t->id);
    bool contested = false;
    VEC_EACH (other, &model->tree.timelines)
        contested |= other->id < t->id && timeline_divergence(t, other) != LSN_NEVER;
    if (!contested || (settled && !is_followed))
        return NULL;
    instant birth = 0;
    TRY(settled ? NULL : find_birth(model, t, &birth));
    VEC_EACH (other, &model->tree.timelines)
        if (other->id < t->id)
            TRY(settled ? refuse_rival_after(model, t, backup, other) : refuse_rival(model, t, birth, other));
    return NULL;
}

err *timeline_refuse_rivals(const lineage *model, const timeline *followed)
{
    for (size_t i = followed->history.count; i-- > 0;) {
        const timeline *t = timeline_tree_find(&model->tree, followed->history.items[i].timeline);
        if (t)
            TRY(refuse_rivals_of(model, t, t == followed));
    }
    return NULL;
}

err *timeline_choose_latest(const lineage *model, const timeline **out)
{
    *out = VEC_LAST(&model->tree.timelines);
    return timeline_refuse_rivals(model, *out);
}

/* Within the second of a timeline's birth, the one before it may show that it was still being written. */
static err *was_live(const lineage *model, const timeline *t, instant time, bool *live)
{
    instant birth = 0, predecessor_alive = 0;
    *live = t == model->tree.timelines.items;
    if (*live)
        return NULL;
    TRY(find_birth(model, t, &birth));
    const timeline *predecessor = t - 1;
    if (birth > 0 && time >= birth && time < birth + MICROS_PER_SECOND && head_of(predecessor) > 0) {
        wal_path path = lineage_path(model, predecessor);
        wal_ending ending;
        TRY(find_ending(model, predecessor, &ending));
        TRY(replay_complete_until(&path, head_of(predecessor), &ending, &predecessor_alive));
    }
    *live = birth > 0 && time >= birth && predecessor_alive < time;
    return NULL;
}

err *timelines_live_at(const lineage *model, instant time, timeline_list *out)
{
    const timeline *t = VEC_LAST(&model->tree.timelines);
    for (bool live = false;; t--) {
        TRY(was_live(model, t, time, &live));
        if (live)
            break;
    }
    TRY(timeline_refuse_rivals(model, t));
    VEC_PUSH(out, t);
    wal_ending ending = {0};
    if (t != VEC_LAST(&model->tree.timelines))
        TRY(find_ending(model, t, &ending));
    VEC_EACH (later, &model->tree.timelines) {
        const history_span *span = history_find(&later->history, t->id);
        if (later != t && span && ending.last_commit < span->end && ending.searched_from <= span->end)
            VEC_PUSH(out, later);
    }
    return NULL;
}
