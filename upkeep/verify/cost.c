#include "upkeep/verify/cost.h"

#include "base/log.h"
#include "upkeep/verify/continuity.h"

static void change_runs(timeline *t, const wal_ranges *added, const wal_ranges *removed)
{
    AUTO_WAL_RANGES wal_ranges present = {0};
    VEC_EACH (run, &t->runs)
        wal_ranges_add(&present, (wal_range){t->id, run->begin, run->end});
    VEC_EACH (range, added)
        if (range->timeline == t->id)
            wal_ranges_add(&present, *range);
    wal_ranges_remove_all(&present, removed);
    t->runs.count = 0;
    VEC_EACH (range, &present)
        VEC_PUSH(&t->runs, (wal_run){range->begin, range->end});
}

static void remove_wal(timeline *t, const wal_ranges *damaged)
{
    change_runs(t, &(wal_ranges){0}, damaged);
    size_t kept = 0;
    VEC_EACH (start, &t->partials)
        if (!wal_ranges_hold(damaged, t->id, *start))
            t->partials.items[kept++] = *start;
    t->partials.count = kept;
    kept = 0;
    VEC_EACH (run, &t->tails)
        if (!wal_ranges_hold(damaged, t->id, run->begin))
            t->tails.items[kept++] = *run;
    t->tails.count = kept;
}

static void remove_backups(catalog *backups, const strings *damaged)
{
    size_t kept = 0;
    VEC_EACH (backup, backups) {
        if (strings_contain(damaged, backup->name))
            backup_info_free(backup);
        else
            backups->items[kept++] = *backup;
    }
    backups->count = kept;
}

static void find_windows(const lineage *model, recovery_windows *windows, wal_ranges *points)
{
    windows->count = 0;
    VEC_EACH (t, &model->tree.timelines)
        if (!archive_inherits(model->archive, t->id))
            lineage_own_windows(model, t, windows);
    VEC_EACH (window, windows)
        wal_ranges_add(points,
                       (wal_range){window->timeline->id,
                                   MAX(window->first->finish, VEC_LAST(&window->timeline->history)->begin),
                                   window->reach.end});
}

/* Each end of a lost window is the end of a backup, or of a window that remains. */
static void date_by_backups(const catalog *backups, damage_cost *cost)
{
    VEC_EACH (lost, &cost->lost) {
        VEC_EACH (backup, backups) {
            if (backup->finish == lost->range.begin)
                lost->from_time = backup->finish_time;
            if (backup->finish == lost->range.end)
                lost->to_time = backup->finish_time;
        }
    }
}

static void date_by_windows(damage_cost *cost)
{
    VEC_EACH (lost, &cost->lost)
        VEC_EACH (window, &cost->remaining)
            if (window->timeline->id == lost->range.timeline && window->reach.end == lost->range.begin)
                lost->from_time = window_end_time(window);
}

err *cost_assess(lineage *model, const strings *damaged_backups, const wal_ranges *damaged_wal,
                 const wal_ranges *missing, damage_cost *out)
{
    AUTO_WAL_RANGES wal_ranges lost = {0};
    AUTO_WAL_RANGES wal_ranges remaining = {0};
    AUTO_CATALOG catalog before = {0};
    *out = (damage_cost){0};
    VEC_EACH (backup, &model->backups)
        VEC_PUSH(&before, backup_info_copy(backup));
    /* As if no member had lost its parent. */
    VEC_EACH (backup, &model->backups)
        str_replace(&backup->parent, NULL);
    VEC_EACH (t, &model->tree.timelines)
        change_runs(t, missing, &(wal_ranges){0});
    find_windows(model, &out->remaining, &lost);

    for (size_t i = 0; i < before.count; i++)
        model->backups.items[i].parent = str_copy(before.items[i].parent);
    remove_backups(&model->backups, damaged_backups);
    VEC_EACH (t, &model->tree.timelines) {
        change_runs(t, &(wal_ranges){0}, missing);
        remove_wal(t, damaged_wal);
    }
    find_windows(model, &out->remaining, &remaining);
    wal_ranges_remove_all(&lost, &remaining);
    VEC_EACH (range, &lost)
        VEC_PUSH(&out->lost, (lost_window){*range});
    date_by_backups(&before, out);

    VEC_EACH (name, damaged_backups)
        strings_add(&out->backups, str_copy(*name));
    VEC_EACH (backup, &model->backups)
        if (!backup_is_restorable(model, backup))
            strings_add(&out->backups, str_copy(backup->name));
    strings_sort(&out->backups);

    /* WAL that was not read, or only listed, may be damaged too; the windows then go without times. */
    err *e = windows_find_times(model, &out->remaining);
    if (!err_is(e, ERR_CORRUPT) && !err_is(e, ERR_NOT_FOUND) && !err_is(e, ERR_KEY)) {
        date_by_windows(out);
        return e;
    }
    log_and_free(LOG_WARNING, err_wrap(e, "find when the windows end"));
    VEC_EACH (window, &out->remaining)
        window->last_position = window->last_position ? window->last_position : window->reach.end;
    return NULL;
}

void cost_free(damage_cost *cost)
{
    VEC_FREE(&cost->lost);
    strings_free(&cost->backups);
    VEC_FREE(&cost->remaining);
}
