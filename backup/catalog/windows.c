#include "backup/catalog/windows.h"

void lineage_windows(const lineage *model, const timeline *t, const backup_info *only, recovery_windows *out)
{
    size_t first = out->count;
    VEC_EACH (backup, &model->backups) {
        if ((only && backup != only) || !catalog_chain_is_whole(&model->backups, backup) ||
            !backup_lies_on(backup, &t->history))
            continue;
        recovery_window *open = out->count > first ? VEC_LAST(out) : NULL;
        bool within = open && backup->start < open->reach.end;
        wal_reach reach = within ? open->reach : timeline_reach(&model->tree, &t->history, backup->start);
        if (reach.end < backup->finish)
            continue;
        if (!within) {
            VEC_PUSH(out, (recovery_window){t, backup, backup, backup->start, reach});
            continue;
        }
        open->last = backup;
        if (backup->finish < open->first->finish)
            open->first = backup;
    }
}

void lineage_own_windows(const lineage *model, const timeline *t, recovery_windows *out)
{
    size_t kept = out->count;
    lineage_windows(model, t, NULL, out);
    for (size_t i = kept; i < out->count; i++)
        if (out->items[i].reach.end > VEC_LAST(&t->history)->begin)
            out->items[kept++] = out->items[i];
    out->count = kept;
}

static err *find_time(void *model, size_t index, void *windows)
{
    recovery_window *window = (recovery_window *)windows + index;
    wal_path path = lineage_path(model, window->timeline);
    wal_ending ending;
    TRY(replay_ending(&path, window->reach.end, &ending));
    TRY(replay_complete_until(&path, window->reach.end, &ending, &window->complete_until));
    window->last_position = MAX(ending.end, window->first->finish);
    window->complete_until = MAX(window->complete_until, backup_complete_until(window->last));
    return NULL;
}

err *windows_find_times(const lineage *model, recovery_windows *windows)
{
    return run_for_each(archive_engine(model->archive)->size.download_connections, windows->items,
                        windows->count, find_time, (void *)model);
}
