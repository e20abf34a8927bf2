/*
 * A time names a moment, and several timelines may have WAL for it. The user means the one that was in use
 * then. So timelines are dated by their terms or their first records, those that `resolve` gave up are passed
 * over, and a choice between the sides of a split is left to the user.
 */
#include "recovery/plan/timeline_choice.h"

#include "wal/read/overlap.h"

static lsn head_of(const timeline *t)
{
    return MIN(timeline_extent(t).end, t->ends_at);
}

lsn timeline_divergence(const timeline *followed, const timeline *other)
{
    lsn shared = timelines_shared_until(followed, other);
    return head_of(other) > shared ? shared : LSN_NEVER;
}

/* The time of the timeline's first record, perhaps in whole seconds. 0 if none of its WAL is archived. */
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

err *timeline_choose_cluster(const lineage *model, const succession *cluster, const timeline **out)
{
    *out = timeline_tree_find(&model->tree, cluster->current);
    return succession_require_one(cluster);
}

err *timeline_require_common(const lineage *model, const succession *cluster, const timeline *t, lsn until)
{
    VEC_EACH (side, &cluster->sides)
        if (timelines_shared_until(t, timeline_tree_find(&model->tree, *side)) < until)
            return succession_require_one(cluster);
    return NULL;
}

bool timeline_was_given_up(const lineage *model, const succession *cluster, const timeline *t)
{
    const term *resolution = term_book_resolution(&cluster->book);
    const timeline *kept = resolution ? timeline_tree_find(&model->tree, resolution->timeline) : NULL;
    return kept && t->id <= resolution->newest && !history_find(&kept->history, t->id);
}

/*
 * Whether the timeline had begun by `time`. Its term may record the exact moment of the promotion. Otherwise
 * we know only the second, and within it we ask whether the timeline before was still being written.
 */
static err *was_live(const lineage *model, const succession *cluster, const timeline *t, instant time,
                     bool *live)
{
    instant birth = 0, predecessor_alive = 0;
    *live = t == model->tree.timelines.items;
    if (*live)
        return NULL;
    TRY(find_birth(model, t, &birth));
    const term *own = term_book_find(&cluster->book, t->id);
    if (birth > 0 && own && own->origin == TERM_OBSERVED && own->began) {
        *live = time >= own->began;
        return NULL;
    }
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

err *timelines_live_at(const lineage *model, const succession *cluster, instant time, timeline_list *out)
{
    const timeline *t = VEC_LAST(&model->tree.timelines);
    for (bool live = false;; t--) {
        if (t == model->tree.timelines.items || !timeline_was_given_up(model, cluster, t))
            TRY(was_live(model, cluster, t, time, &live));
        if (live)
            break;
    }
    /* Up to the birth of its successor, a timeline that every side descends from had no rival. */
    VEC_EACH (side, &cluster->sides)
        if (!history_find(&timeline_tree_find(&model->tree, *side)->history, t->id))
            return succession_require_one(cluster);
    VEC_PUSH(out, t);
    wal_ending ending = {0};
    if (t != VEC_LAST(&model->tree.timelines))
        TRY(find_ending(model, t, &ending));
    VEC_EACH (later, &model->tree.timelines) {
        const history_span *span = history_find(&later->history, t->id);
        if (later != t && span && !timeline_was_given_up(model, cluster, later) &&
            ending.last_commit < span->end && ending.searched_from <= span->end)
            VEC_PUSH(out, later);
    }
    return NULL;
}
