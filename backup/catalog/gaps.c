#include "backup/catalog/gaps.h"

static void find_missing(const lineage *model, const timeline *t, wal_ranges *out)
{
    const timeline_tree *tree = &model->tree;
    lsn first = segment_start(VEC_LAST(&t->history)->begin, tree->segment_size);
    /* Before the oldest backup, WAL is merely expired. */
    bool needed = lineage_newest_backup(model, &t->history, VEC_LAST(&t->history)->begin) != NULL;
    if (t->runs.count > 0 && needed && t->runs.items[0].begin > first)
        wal_ranges_add(out, (wal_range){t->id, first, t->runs.items[0].begin});
    /* A standby's backup can be whole with tails alone. */
    VEC_EACH (run, &t->tails)
        if (t->runs.count > 0 && run->begin < t->runs.items[0].begin &&
            lineage_newest_backup(model, &t->history, run->end))
            wal_ranges_add(out, (wal_range){t->id, run->begin, t->runs.items[0].begin});
    for (size_t i = 1; i < t->runs.count; i++)
        wal_ranges_add(out, (wal_range){t->id, t->runs.items[i - 1].end, t->runs.items[i].begin});
    lsn last_fork = segment_start(timeline_last_fork(tree, t), tree->segment_size);
    lsn head = t->runs.count > 0 ? VEC_LAST(&t->runs)->end : first;
    if (head < last_fork && (t->runs.count > 0 || needed))
        wal_ranges_add(out, (wal_range){t->id, head, last_fork});
    if (t->tails.count > 0 && (t->runs.count > 0 || needed) && head < VEC_LAST(&t->tails)->begin)
        wal_ranges_add(out, (wal_range){t->id, head, VEC_LAST(&t->tails)->begin});
    VEC_EACH (run, &t->tails)
        if (run->end - run->begin == tree->segment_size)
            wal_ranges_remove(out, (wal_range){t->id, run->begin, run->end});
}

static bool breaks_after(const wal_ranges *missing, const backup_info *backup, uint32_t segment_size)
{
    return backup->unarchived &&
           (wal_ranges_hold(missing, backup->finish_timeline, backup->finish) ||
            wal_ranges_hold(missing, backup->finish_timeline, round_up(backup->finish, segment_size)));
}

static bool breaks_before(const wal_ranges *missing, const backup_info *backup, uint32_t segment_size)
{
    return backup->unarchived && wal_ranges_hold(missing, backup->timeline,
                                                 segment_start(backup->start, segment_size) - segment_size);
}

/*
 * A server that does not archive leaves only the WAL of its backups, those that failed or were deleted too. A
 * standby's primary may archive all the same, so there it takes such a backup on each side.
 */
static bool was_never_archived(const lineage *model, const wal_ranges *missing, const wal_range *gap)
{
    uint32_t size = model->tree.segment_size;
    const backup_info *last = NULL, *next = NULL;
    VEC_EACH (backup, &model->backups) {
        if (backup->finish_timeline == gap->timeline && backup->finish <= gap->begin + size)
            last = backup;
        if (!next && backup->timeline == gap->timeline && backup->start >= gap->end)
            next = backup;
    }
    bool after = last && breaks_after(missing, last, size),
         before = next && breaks_before(missing, next, size);
    return (after && (before || !last->from_standby)) ||
           (before && !next->from_standby && segment_start(next->start, size) == gap->end);
}

void lineage_gaps(const lineage *model, const timeline *t, wal_gaps *lost, wal_gaps *expired)
{
    AUTO_WAL_RANGES wal_ranges missing = {0};
    AUTO_WAL_RANGES wal_ranges unexplained = {0};
    find_missing(model, t, &missing);
    find_missing(model, t, &unexplained);
    wal_ranges_remove_all(&unexplained, &model->tree.expired);
    VEC_EACH (range, &missing)
        if (was_never_archived(model, &missing, range))
            wal_ranges_remove(&unexplained, *range);
    wal_ranges_remove_all(&missing, &unexplained);
    VEC_EACH (range, &unexplained)
        VEC_PUSH(lost, (wal_run){range->begin, range->end});
    VEC_EACH (range, &missing)
        VEC_PUSH(expired, (wal_run){range->begin, range->end});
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
