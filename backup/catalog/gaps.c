#include "backup/catalog/gaps.h"

static void find_missing(const lineage *model, const timeline *t, wal_ranges *out)
{
    const timeline_tree *tree = &model->tree;
    lsn first = segment_start(VEC_LAST(&t->history)->begin, tree->segment_size);
    /* Before the oldest backup, WAL is merely expired. */
    bool needed = lineage_newest_backup(model, &t->history, VEC_LAST(&t->history)->begin) != NULL;
    if (t->runs.count > 0 && needed && t->runs.items[0].begin > first)
        wal_ranges_add(out, (wal_range){t->id, first, t->runs.items[0].begin});
    for (size_t i = 1; i < t->runs.count; i++)
        wal_ranges_add(out, (wal_range){t->id, t->runs.items[i - 1].end, t->runs.items[i].begin});
    lsn last_fork = 0;
    VEC_EACH (later, &tree->timelines) {
        const history_span *span = history_find(&later->history, t->id);
        if (later != t && span)
            last_fork = MAX(last_fork, segment_start(span->end, tree->segment_size));
    }
    lsn head = t->runs.count > 0 ? VEC_LAST(&t->runs)->end : first;
    if (head < last_fork && (t->runs.count > 0 || needed))
        wal_ranges_add(out, (wal_range){t->id, head, last_fork});
    if (t->tails.count > 0 && (t->runs.count > 0 || needed) && head < VEC_LAST(&t->tails)->begin)
        wal_ranges_add(out, (wal_range){t->id, head, VEC_LAST(&t->tails)->begin});
    VEC_EACH (run, &t->tails)
        if (run->end - run->begin == tree->segment_size)
            wal_ranges_remove(out, (wal_range){t->id, run->begin, run->end});
}

/*
 * A server that does not archive leaves only the WAL of its backups. A standby's primary may archive all the
 * same, so there it takes such a backup on each side.
 */
static bool was_never_archived(const lineage *model, const wal_range *gap)
{
    uint32_t size = model->tree.segment_size;
    bool before = false, after = false;
    VEC_EACH (backup, &model->backups) {
        if (!backup->unarchived)
            continue;
        bool begins = backup->finish_timeline == gap->timeline && backup->finish + size > gap->begin &&
                      backup->finish <= gap->begin + size;
        bool ends = backup->timeline == gap->timeline && segment_start(backup->start, size) == gap->end;
        if ((begins || ends) && !backup->from_standby)
            return true;
        before |= begins;
        after |= ends;
    }
    return before && after;
}

void lineage_gaps(const lineage *model, const timeline *t, wal_gaps *lost, wal_gaps *expired)
{
    AUTO_WAL_RANGES wal_ranges missing = {0};
    AUTO_WAL_RANGES wal_ranges unexplained = {0};
    find_missing(model, t, &missing);
    find_missing(model, t, &unexplained);
    wal_ranges_remove_all(&unexplained, &model->tree.expired);
    VEC_EACH (range, &missing)
        if (was_never_archived(model, range))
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
    const history *newest = &lineage_newest_timeline(model, backup)->history;
    uint32_t size = tree->segment_size;
    for (lsn start = segment_start(backup->start, size); start < backup->finish; start += size) {
        lsn needed = MIN(backup->finish, start + size);
        segment_source source = timeline_segment_source(tree, own, start);
        /* A later timeline's first segment repeats what came before its fork. */
        if (source.usable_until < needed)
            source = timeline_segment_source(tree, newest, start);
        if (source.usable_until >= needed)
            wal_ranges_add(all, (wal_range){source.timeline, start, start + size});
        else
            wal_ranges_add(missing,
                           (wal_range){history_segment_owner(own, start, size), start, start + size});
    }
}
