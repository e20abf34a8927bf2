#include "backup/verify/continuity.h"

#include "backup/catalog/gaps.h"

#define RECENT_SECONDS 60

static bool follows_a_backup(const lineage *model, const timeline *t, lsn position)
{
    return lineage_newest_backup(model, &t->history, position + model->tree.segment_size) != NULL;
}

static bool is_near_head(const lineage *model, const timeline *t, const wal_run *gap)
{
    uint32_t size = model->tree.segment_size;
    lsn head = timeline_extent(t).end;
    return head > gap->end && !wal_gap_is_proven(gap->begin, segment_start(head - 1, size), size);
}

/* A node that dies mid-upload leaves a hole, and its successor forks before that. */
static bool was_left_behind(const lineage *model, const timeline *t, const wal_run *gap)
{
    lsn last_fork = timeline_last_fork(&model->tree, t);
    return last_fork > 0 && last_fork < gap->begin + model->tree.segment_size && is_near_head(model, t, gap);
}

static void check_timeline(const lineage *model, const timeline *t, continuity *out)
{
    wal_gaps lost = {0}, expired = {0};
    lineage_gaps(model, t, &lost, &expired);
    VEC_EACH (gap, &lost) {
        if (!follows_a_backup(model, t, gap->begin) || was_left_behind(model, t, gap))
            continue;
        wal_ranges_add(&out->missing, (wal_range){t->id, gap->begin, gap->end});
        if (!is_near_head(model, t, gap))
            continue;
        if (timeline_last_fork(&model->tree, t) == 0)
            wal_ranges_add(&out->near_head, (wal_range){t->id, gap->begin, gap->end});
        out->may_be_arriving |= clock_now() - t->last_stored < RECENT_SECONDS * MICROS_PER_SECOND;
    }
    VEC_FREE(&lost);
    VEC_FREE(&expired);
    if (t != model->tree.timelines.items && t->history.count == 1 && !t->has_history_file)
        VEC_PUSH(&out->without_history, t->id);
}

void continuity_check(const lineage *model, const backup_info *only, continuity *out)
{
    AUTO_WAL_RANGES wal_ranges needed = {0};
    *out = (continuity){0};
    VEC_EACH (backup, &model->backups)
        if (!only || backup == only)
            lineage_backup_wal(model, backup, &needed, &out->missing);
    VEC_EACH (t, &model->tree.timelines)
        if (!only)
            check_timeline(model, t, out);
}

void continuity_free(continuity *c)
{
    wal_ranges_free(&c->missing);
    wal_ranges_free(&c->near_head);
    VEC_FREE(&c->without_history);
}

bool backup_has_its_wal(const lineage *model, const backup_info *backup)
{
    AUTO_WAL_RANGES wal_ranges present = {0};
    AUTO_WAL_RANGES wal_ranges missing = {0};
    lineage_backup_wal(model, backup, &present, &missing);
    return missing.count == 0;
}

bool backup_is_restorable(const lineage *model, const backup_info *backup)
{
    return catalog_chain_is_whole(&model->backups, backup) && backup_has_its_wal(model, backup);
}
