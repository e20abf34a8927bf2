#include "upkeep/retention/assess.h"

#include "base/text.h"
#include "upkeep/verify/continuity.h"

void assess_list_backups(inventory *stock)
{
    VEC_EACH (info, &stock->model.backups) {
        bool own = info->home == stock->model.archive;
        VEC_PUSH(&stock->backups,
                 (stored_backup){.info = info,
                                 .folder = own ? inventory_folder(stock, info->name) : NULL,
                                 .inherited = !own,
                                 .unreadable = own && strings_contain(&stock->unreadable, info->name),
                                 .started = info->start_time,
                                 .finished = info->finish_time,
                                 .mark = MARK_NONE});
    }
}

static bool precedes(const inventory *stock, const backup_info *earlier, const backup_info *later)
{
    const timeline *t = timeline_tree_find(&stock->model.tree, later->finish_timeline);
    return t ? backup_lies_on(earlier, &t->history) : earlier->finish_timeline == later->finish_timeline;
}

/* Clocks jump and differ among hosts, so no backup may seem older than one that precedes it in the WAL. */
static void correct_times(inventory *stock)
{
    for (size_t i = 0; i < stock->backups.count; i++) {
        stored_backup *backup = &stock->backups.items[i];
        size_t before = i;
        while (before > 0 && !precedes(stock, stock->backups.items[before - 1].info, backup->info))
            before--;
        if (before > 0)
            backup->started = MAX(backup->started, stock->backups.items[before - 1].started);
        if (backup->finished)
            backup->finished = MAX(backup->finished, backup->started);
    }
}

/* Ties keep the model's order. */
static int compare_ages(const void *a, const void *b)
{
    const stored_backup *left = a, *right = b;
    if (left->started != right->started)
        return left->started < right->started ? -1 : 1;
    return COMPARE(left->info, right->info);
}

static void connect_parents(inventory *stock)
{
    const catalog *infos = &stock->model.backups;
    AUTO_FREE size_t *places = mem_zeroed(infos->count + 1, sizeof(size_t));
    for (size_t i = 0; i < stock->backups.count; i++)
        places[stock->backups.items[i].info - infos->items] = i;
    VEC_EACH (backup, &stock->backups) {
        const backup_info *parent = backup->info->parent ? catalog_parent(infos, backup->info) : NULL;
        backup->parent = parent ? &stock->backups.items[places[parent - infos->items]] : NULL;
    }
}

static bool has_its_objects(const stored_backup *backup)
{
    const backup_folder *folder = backup->folder;
    if (!folder)
        return backup->inherited;
    return backup->info->has_index ? folder->has_index_root && folder->part_bytes >= backup->info->stored_size
                                   : folder->part_bytes > 0;
}

static const char *find_flaw(const inventory *stock, const stored_backup *backup)
{
    if (backup->unreadable)
        return "its sentinel is damaged";
    if (!has_its_objects(backup) && !backup->is_snapshot)
        return "some of its objects are missing";
    for (const stored_backup *member = backup; member->info->parent; member = member->parent)
        if (!member->parent || member->parent->unreadable || !has_its_objects(member->parent))
            return "its chain is broken";
    if (lineage_backup_damage(&stock->model, backup->info))
        return backup->info->damage ? "it is damaged" : "its chain or its WAL is damaged";
    return stock->wal_problem || backup_has_its_wal(&stock->model, backup->info) ? NULL : "it lacks its WAL";
}

void assess_backups(inventory *stock)
{
    correct_times(stock);
    VEC_SORT(&stock->backups, compare_ages);
    connect_parents(stock);
    assess_flaws(stock);
}

void assess_flaws(inventory *stock)
{
    VEC_EACH (backup, &stock->backups)
        backup->flaw = find_flaw(stock, backup);
}
