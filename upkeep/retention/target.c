/* The form of `delete` that removes chosen backups and leaves the WAL. */
#include <strings.h>

#include "backup/catalog/user_data.h"
#include "base/text.h"
#include "upkeep/retention/forms.h"

#define LIST_HINT "`wal-c backup-list --detail --json` shows the backups"

static err *find_name(const inventory *stock, const target_request *request, char **name)
{
    if (request->user_data)
        return user_data_find_name(stock->model.archive, request->user_data, name);
    *name = str_copy(request->name);
    if (strcasecmp(request->name, LATEST_BACKUP) != 0)
        return NULL;
    if (stock->wal_problem)
        return err_hint(err_new(ERR_CORRUPT, "which backup is the latest is unknown: %s",
                                err_message(stock->wal_problem)),
                        "name it; " LIST_HINT);
    TRY(succession_require_one(&stock->succession));
    /* Unlike a restore, this means the newest even if it is damaged. */
    const timeline *t = timeline_tree_find(&stock->model.tree, stock->succession.current);
    VEC_EACH (backup, &stock->backups)
        if (backup->unreadable || backup_lies_on(backup->info, &t->history))
            str_replace(name, str_copy(backup->info->name));
    return NULL;
}

static bool builds_on(const stored_backup *backup, const char *root)
{
    for (const stored_backup *member = backup; member; member = member->parent)
        if (text_equal(member->info->name, root) || text_equal(member->info->parent, root) ||
            text_equal(member->info->full, root))
            return true;
    return false;
}

static err *choose_targets(retention_plan *plan, const char *name, bool whole_chain)
{
    const inventory *stock = plan->stock;
    const stored_backup *named = inventory_backup(stock, name);
    bool resumed = !named && strings_contain(&stock->expired.removing, name);
    if (!named && !resumed)
        return err_hint(err_new(ERR_NOT_FOUND, "the %s holds no backup named \"%s\"",
                                archive_branch_name(stock->model.archive) ? "branch itself" : "archive",
                                name),
                        LIST_HINT);
    /* Deleting a backup with a damaged sentinel is the remedy, so other such backups must not block it. */
    TRY(named && named->unreadable ? NULL : plan_require_sentinels(plan));
    const char *root = named && whole_chain && named->info->full ? named->info->full : name;
    VEC_EACH (backup, &stock->backups) {
        const char *full = backup->info->full ? backup->info->full : backup->info->name;
        bool begun = resumed && whole_chain && strings_contain(&stock->expired.removing, full);
        if (!backup->inherited && (begun || builds_on(backup, root)))
            strings_add(&plan->targets, str_copy(backup->info->name));
        else
            plan_keep(plan, backup, KEPT_UNNAMED);
    }
    return NULL;
}

err *delete_target_choose(retention_plan *plan, const void *target)
{
    const target_request *request = target;
    AUTO_FREE char *name = NULL;
    TRY(find_name(plan->stock, request, &name));
    TRY(choose_targets(plan, name, request->whole_chain));
    /* Whoever names an older backup has not asked to lose the newest, which may build on it. */
    plan->gives_up_newest = request->may_take_newest && plan->targets.count == 1 &&
                            text_equal(name, VEC_LAST(&plan->stock->backups)->info->name);
    if (!plan->gives_up_newest && plan_newest_backup(plan, NULL, INT64_MAX, false) &&
        !plan_newest_backup(plan, NULL, INT64_MAX, true))
        return err_hint(
            err_new(ERR_CONFLICT, "without %s the archive would have no backup that can be restored", name),
            "take another first, or use `wal-c delete everything`");
    return NULL;
}
