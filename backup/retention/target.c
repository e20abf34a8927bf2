/* The form of `delete` that removes chosen backups and leaves the WAL. */
#include <strings.h>

#include "backup/retention/forms.h"
#include "base/log.h"
#include "base/text.h"

#define LIST_HINT "`wal-c backup-list --detail --json` shows the backups"

/* To WAL-G, 4 and 4.0 are one number. NULL if it is not JSON. */
static json_t *parse_as_wal_g(const char *text)
{
    return json_loads(text, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
}

static bool has_user_data(const stored_backup *backup, const json_t *wanted)
{
    const json_t *stored = json_object_get(backup->metadata, "user_data");
    AUTO_BUF buf text = {0};
    if (stored)
        json_print(stored, 0, &text);
    AUTO_JSON json_t *comparable = parse_as_wal_g(buf_text(&text));
    return json_equal(comparable, wanted);
}

static err *find_by_user_data(const inventory *stock, const char *text, const char **name)
{
    AUTO_JSON json_t *wanted = parse_as_wal_g(text);
    AUTO_STRINGS strings matches = {0};
    if (!wanted)
        return err_hint(err_new(ERR_INVALID, "the user data is not JSON"),
                        "a plain string needs double quotes around it");
    VEC_EACH (backup, &stock->backups) {
        if (!has_user_data(backup, wanted))
            continue;
        *name = backup->info->name;
        strings_add(&matches, str_copy(*name));
    }
    if (matches.count == 0)
        return err_hint(err_new(ERR_NOT_FOUND, "no backup has this user data"), LIST_HINT);
    AUTO_FREE char *list = strings_join(&matches, ", ");
    return matches.count == 1
               ? NULL
               : err_hint(err_new(ERR_INVALID, "several backups have this user data: %s", list),
                          "name one of them");
}

static err *find_name(const inventory *stock, const target_request *request, const char **name)
{
    *name = request->name;
    if (request->user_data)
        return find_by_user_data(stock, request->user_data, name);
    if (strcasecmp(*name, LATEST_BACKUP) == 0 && stock->backups.count > 0)
        *name = VEC_LAST(&stock->backups)->info->name;
    return NULL;
}

static bool builds_on(const stored_backup *backup, const char *root)
{
    for (const stored_backup *link = backup; link; link = link->parent)
        if (text_equal(link->info->name, root) || text_equal(link->info->parent, root) ||
            text_equal(link->info->full, root))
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
                                stock->model.archive->branch_name ? "branch itself" : "archive", name),
                        LIST_HINT);
    /* Removing a damaged backup is the way out, so other damaged ones must not stand in its way. */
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

static bool reaches_present(const retention_plan *plan, bool among_kept)
{
    const timeline_tree *tree = &plan->stock->model.tree;
    const timeline *newest = tree->timelines.count ? VEC_LAST(&tree->timelines) : NULL;
    const stored_backup *base = newest ? plan_newest_backup(plan, newest, INT64_MAX, among_kept) : NULL;
    return base && !timeline_reach(tree, &newest->history, base->info->start).gap;
}

err *delete_target_choose(retention_plan *plan, const void *target)
{
    const target_request *request = target;
    const char *name = NULL;
    TRY(find_name(plan->stock, request, &name));
    TRY(choose_targets(plan, name, request->whole_chain));
    if (plan_newest_backup(plan, NULL, INT64_MAX, false) && !plan_newest_backup(plan, NULL, INT64_MAX, true))
        return err_hint(
            err_new(ERR_CONFLICT, "without %s the archive would have no backup that can be restored", name),
            "take another first, or use `wal-c delete everything`");
    if (reaches_present(plan, false) && !reaches_present(plan, true))
        log_warning("without %s no backup leads to the newest WAL; take another with `wal-c backup-push`",
                    name);
    return NULL;
}
