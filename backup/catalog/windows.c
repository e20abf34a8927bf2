#include "backup/catalog/windows.h"

#include "storage/crypto/key_ids.h"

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
    err *e = replay_ending(&path, window->reach.end, &ending);
    bool is_unread = key_failure_is_for_public_key(e);
    TRY(err_ignore_if(is_unread, e));
    if (is_unread)
        ending = (wal_ending){.end = segment_start(window->reach.end - 1, path.tree->segment_size)};
    e = replay_complete_until(&path, window->reach.end, &ending, &window->complete_until);
    TRY(err_ignore_if(key_failure_is_for_public_key(e), e));
    /* With only the public key, WAL that no stamp dates counts from when it was stored. */
    if (is_unread && window->reach.end == timeline_extent(window->timeline).end &&
        (!window->complete_until || window->reach.end % path.tree->segment_size != 0))
        window->complete_until = window->timeline->last_stored;
    window->last_position = MAX(ending.end, window->first->finish);
    window->complete_until = MAX(window->complete_until, backup_complete_until(window->last));
    return NULL;
}

err *windows_find_times(const lineage *model, recovery_windows *windows)
{
    return run_for_each(archive_engine(model->archive)->size.download_connections, windows->items,
                        windows->count, find_time, (void *)model);
}
