#include "backup/catalog/gaps.h"

/*
 * WAL between the fork and the timeline's first segment counts as missing only if a backup precedes the fork.
 */
static void judge_timeline(const lineage *model, const timeline *t, const live_server *live, gap_list *out)
{
    bool from_fork = lineage_newest_backup(model, &t->history, VEC_LAST(&t->history)->begin) != NULL;
    gaps_of_timeline(&model->tree, t, from_fork, live, out);
}

static bool follows_a_backup(const lineage *model, const history *h, const wal_gap *gap)
{
    lsn until = gap->range.begin + (gap->kind == GAP_UNREPLAYABLE ? 0 : model->tree.segment_size);
    return lineage_newest_backup(model, h, until) != NULL;
}

/* The start of the newest backup on this ancestry that is whole and not known to be damaged; 0 if none. */
static lsn last_sound_start(const lineage *model, const history *h)
{
    for (size_t i = model->backups.count; i-- > 0;) {
        const backup_info *backup = &model->backups.items[i];
        if (backup_lies_on(backup, h) && catalog_chain_is_whole(&model->backups, backup) &&
            !lineage_backup_damage(model, backup) &&
            timeline_reach(&model->tree, h, backup->start).end >= backup->finish)
            return backup->start;
    }
    return 0;
}

/* Appends the timeline's gaps before `until`, where the ancestry leaves it. */
static void add_gaps(const lineage *model, const history *h, const timeline *t, lsn until,
                     const live_server *live, gap_list *out)
{
    AUTO_GAPS gap_list all = {0};
    judge_timeline(model, t, live, &all);
    lsn bridge = all.count > 0 ? last_sound_start(model, h) : 0;
    VEC_EACH (gap, &all) {
        /* The segment that holds the fork is read from the next timeline's file. */
        bool is_record = gap->kind == GAP_UNREPLAYABLE;
        lsn limit = is_record ? until : segment_start(until, model->tree.segment_size);
        if (gap->range.begin >= limit || !follows_a_backup(model, h, gap))
            continue;
        gap->range.end = is_record ? gap->range.end : MIN(gap->range.end, limit);
        gap->is_bridged = is_record ? bridge > gap->range.begin : bridge >= gap->range.end;
        VEC_PUSH(out, *gap);
    }
}

void lineage_gaps_along(const lineage *model, const history *h, const live_server *live, gap_list *out)
{
    VEC_EACH (span, h) {
        const timeline *t = timeline_tree_find(&model->tree, span->timeline);
        /* A live server's timeline may not have reached the archive at all. */
        timeline unknown = {.id = span->timeline, .history = *h, .ends_at = LSN_NEVER};
        if (t || span == VEC_LAST(h))
            add_gaps(model, h, t ? t : &unknown, span->end, live, out);
    }
}

void lineage_gaps_of(const lineage *model, const timeline *t, gap_list *out)
{
    add_gaps(model, &t->history, t, LSN_NEVER, NULL, out);
}

void lineage_gaps(const lineage *model, const timeline *t, wal_gaps *lost, wal_gaps *expired)
{
    AUTO_GAPS gap_list all = {0};
    judge_timeline(model, t, NULL, &all);
    VEC_EACH (gap, &all) {
        if (gap->kind == GAP_LOST || gap->is_presumed)
            VEC_PUSH(lost, (wal_run){gap->range.begin, gap->range.end});
        else if (gap->kind == GAP_EXPIRED || gap->kind == GAP_ABANDONED)
            VEC_PUSH(expired, (wal_run){gap->range.begin, gap->range.end});
    }
}

void lineage_backup_wal(const lineage *model, const backup_info *backup, wal_ranges *all, wal_ranges *missing)
{
    const timeline_tree *tree = &model->tree;
    const history *own = &timeline_tree_find(tree, backup->finish_timeline)->history;
    uint32_t size = tree->segment_size;
    for (lsn start = segment_start(backup->start, size); start < backup->finish; start += size) {
        lsn needed = MIN(backup->finish, start + size);
        segment_source source = timeline_segment_source(tree, own, start);
        /* A later timeline's first segment repeats what came before its fork. */
        for (size_t i = tree->timelines.count; i-- > 0 && source.usable_until < needed;)
            if (backup_lies_on(backup, &tree->timelines.items[i].history))
                source = timeline_segment_source(tree, &tree->timelines.items[i].history, start);
        if (source.usable_until >= needed)
            wal_ranges_add(all, (wal_range){source.timeline, start, start + size});
        else
            wal_ranges_add(missing,
                           (wal_range){history_segment_owner(own, start, size), start, start + size});
    }
}
