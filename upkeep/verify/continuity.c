#include "upkeep/verify/continuity.h"

#include "wal/timeline/gap_evidence.h"

#define RECENT_SECONDS 60

static void check_timeline(const lineage *model, const timeline *t, continuity *out)
{
    AUTO_GAPS gap_list gaps = {0};
    lineage_gaps_of(model, t, &gaps);
    VEC_EACH (gap, &gaps) {
        /* No record says that it was in flight, so it may as well be lost. */
        bool is_doubtful = gap->kind == GAP_IN_FLIGHT && gap->is_presumed;
        if (gap->kind == GAP_UNREPLAYABLE)
            VEC_PUSH(&out->unreplayable, *gap);
        if (gap->kind == GAP_LOST || is_doubtful)
            wal_ranges_add(&out->missing, gap->range);
        if (!is_doubtful)
            continue;
        wal_ranges_add(&out->near_head, gap->range);
        out->may_be_arriving |= clock_now() - t->last_stored < RECENT_SECONDS * MICROS_PER_SECOND;
    }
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

err *continuity_add_evidence(lineage *model, const wal_ranges *minimal)
{
    VEC_EACH (record, minimal) {
        timeline *t = timeline_tree_find(&model->tree, record->timeline);
        if (t)
            timeline_add_minimal(t, record->begin);
    }
    return gap_evidence_find_deleted(model->archive, &model->tree);
}

void continuity_free(continuity *c)
{
    wal_ranges_free(&c->missing);
    wal_ranges_free(&c->near_head);
    gap_list_free(&c->unreplayable);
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
