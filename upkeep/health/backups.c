/*
 * Whether there is a backup to start from, and what is known against it.
 *
 * Damage fails health while it lies in a default restore's way: in the newest backup, or in the WAL since.
 * Once a later backup has bridged it, only older moments are at stake, and it is a warning.
 */
#include "upkeep/health/examination.h"

#include <string.h>

#include "backup/format/layout.h"
#include "upkeep/verify/continuity.h"

#define BRIDGE_ADVICE                                                                                        \
    "run `wal-c backup-push` now; if the object can be put back, `wal-c verify` then clears this"

/* A parent's backup restores a branch only with the WAL up to the fork. */
static bool leads_into(const archive_status *status, const history *h, const backup_info *backup)
{
    return backup_lies_on(backup, h) &&
           (backup->home == status->archive || timeline_reach(&status->model.tree, h, backup->start).end >=
                                                   branch_fork(archive_branch(status->archive)));
}

void examination_choose_backup(examination *x)
{
    const archive_status *status = x->status;
    archive_health *out = x->health;
    x->backup = NULL;
    out->last_backup = out->window_from = out->window_to = 0;
    if (!x->history)
        return;
    VEC_EACH (backup, &status->model.backups) {
        if (!leads_into(status, x->history, backup) || !backup_is_restorable(&status->model, backup) ||
            lineage_backup_damage(&status->model, backup))
            continue;
        out->last_backup = MAX(out->last_backup, backup->finish_time);
        x->backup = backup;
    }
    VEC_EACH (window, &status->windows) {
        if (!x->backup || !history_find(x->history, window->timeline->id) ||
            !backup_lies_on(window->first, x->history))
            continue;
        out->window_from = window->first->finish_time;
        out->window_to = window_end_time(window);
    }
}

static void note_damage(const examination *x, bool is_in_the_way, const char *backup, err *damage)
{
    if (is_in_the_way)
        condition_fail(x->all, CONDITION_DAMAGE, err_hint(damage, BRIDGE_ADVICE));
    else if (backup)
        condition_warn(x->all, CONDITION_DAMAGE,
                       err_hint(damage,
                                "a default restore does not need it; `wal-c delete target %s "
                                "--confirm` removes it",
                                backup));
    else
        condition_warn(x->all, CONDITION_DAMAGE,
                       err_hint(damage, "a default restore does not need it, but no recovery from an older "
                                        "backup gets past it; this ends when that WAL expires"));
}

static void examine_stored_backups(const examination *x)
{
    const lineage *model = &x->status->model;
    for (size_t i = model->backups.count; i-- > 0;) {
        const backup_info *backup = &model->backups.items[i];
        const char *damage = lineage_backup_damage(model, backup);
        bool is_ours = x->history && backup_lies_on(backup, x->history);
        if (!damage && !catalog_chain_is_whole(&model->backups, backup))
            damage = "a backup that it builds on is gone";
        if (damage && (is_ours || backup->home == x->status->archive))
            note_damage(x, is_ours && (!x->backup || backup > x->backup), backup->name,
                        err_new(ERR_CORRUPT, "backup %s is damaged: %s", backup->name, damage));
    }
    if (x->backup && x->backup->damaged_pages > 0)
        condition_warn(x->all, CONDITION_DAMAGE,
                       err_hint(err_new(ERR_CORRUPT, "the server had damaged pages when backup %s was taken",
                                        x->backup->name),
                                "mend the server, or restore from an earlier backup with --backup"));
}

static void examine_stored_wal(const examination *x)
{
    const lineage *model = &x->status->model;
    const stored_finding *in_the_way =
        x->backup ? lineage_wal_damage(model, x->history, x->backup->start, LSN_NEVER) : NULL;
    VEC_EACH (found, &model->found)
        if (lineage_has_damaged_wal(model, found))
            note_damage(x, found == in_the_way, NULL,
                        err_new(ERR_CORRUPT, "%s is damaged: %s", found->object, found->problem));
    VEC_EACH (end, &x->status->unreadable)
        note_damage(x,
                    x->backup && history_find(x->history, end->window->timeline->id) &&
                        end->window->reach.end > x->backup->start &&
                        end->window->reach.end <=
                            timeline_reach(&model->tree, x->history, x->backup->start).end,
                    NULL, err_new(ERR_CORRUPT, "%s", end->problem));
}

/* With its sentinel unreadable, only its name says where a backup starts. */
static bool may_follow_chosen(const examination *x, const char *name)
{
    wal_name parsed;
    return !x->backup || !wal_name_parse(backup_name_segment(name).text, &parsed) ||
           wal_name_start(&parsed, x->status->model.tree.segment_size) > x->backup->start;
}

/*
 * The catalog leaves out a backup whose sentinel is damaged, and one that was finished after it was loaded.
 */
static err *examine_sentinels(const examination *x, size_t *count)
{
    AUTO_BACKUP_LISTING backup_listing listing = {0};
    TRY(catalog_list(x->status->archive, false, &listing));
    *count = listing.count;
    VEC_EACH (listed, &listing) {
        if (catalog_find(&x->status->model.backups, listed->name))
            continue;
        AUTO_BACKUP_INFO backup_info backup = {0};
        err *e = err_ignore(ERR_NOT_FOUND, catalog_get(x->status->archive, listed->name, &backup));
        if (!err_is(e, ERR_CORRUPT))
            TRY(e);
        else
            note_damage(x, may_follow_chosen(x, listed->name), listed->name,
                        err_wrap(e, "backup %s is damaged", listed->name));
    }
    return NULL;
}

/* Backups that are all gone must not pass for a new archive's. */
static bool has_had_backups(const archive_status *status)
{
    VEC_EACH (found, &status->model.found)
        if (!finding_is_of_wal(found))
            return true;
    return status->model.backups.count > 0 || status->last_drill.backup ||
           status->model.tree.expired.count > 0;
}

static void examine_newest(const examination *x, size_t sentinels)
{
    if (x->backup) {
        condition_ok(x->all, CONDITION_BACKUPS, "the newest that can be restored, %s, is %s old",
                     x->backup->name, format_duration(examination_age(x, x->backup->finish_time)).text);
        return;
    }
    bool is_new = sentinels == 0 && !has_had_backups(x->status);
    err *e = is_new       ? err_new(ERR_NOT_FOUND, "there is no backup yet, so nothing can be restored")
             : x->history ? err_new(ERR_NOT_FOUND, "no backup can be restored to timeline %u",
                                    history_timeline(x->history))
                          : err_new(ERR_NOT_FOUND, "no backup can be restored");
    (is_new && x->request->may_precede_first_backup ? condition_warn : condition_fail)(
        x->all, CONDITION_BACKUPS, err_hint(e, "run `wal-c backup-push`"));
}

static void examine_age(const examination *x)
{
    double limit = x->request->max_backup_age, age = examination_age(x, x->health->last_backup);
    if (limit < 0)
        return;
    if (x->backup && age <= limit) {
        condition_ok(x->all, CONDITION_BACKUP_AGE, "the newest usable backup is %s old",
                     format_duration(age).text);
        return;
    }
    err *e = x->backup ? err_new(ERR_INVALID, "the newest usable backup is %s old, and the limit is %s",
                                 format_duration(age).text, format_duration(limit).text)
                       : err_new(ERR_NOT_FOUND, "the archive has no backup that can be restored");
    condition_fail(x->all, CONDITION_BACKUP_AGE, err_hint(e, "run `wal-c backup-push`"));
}

static void examine_drill(const examination *x)
{
    const drill_record *drill = &x->status->last_drill;
    label age = format_duration(examination_age(x, drill->finished));
    if (!drill->finished)
        condition_unknown(x->all, CONDITION_DRILL, "none has been run; `wal-c drill` rehearses a restore");
    else if (!drill->failure)
        condition_ok(x->all, CONDITION_DRILL, "the last one passed, %s ago", age.text);
    else
        condition_fail(
            x->all, CONDITION_DRILL,
            err_hint(err_new(ERR_CORRUPT, "the last one failed, %s ago: %s", age.text, drill->failure),
                     "mend the cause, and run `wal-c drill` again"));
}

err *examine_backups(const examination *x)
{
    size_t sentinels = 0;
    condition_ok(x->all, CONDITION_DAMAGE, "none is known; `wal-c verify` looks for it");
    examine_stored_backups(x);
    examine_stored_wal(x);
    TRY(examine_sentinels(x, &sentinels));
    examine_newest(x, sentinels);
    examine_age(x);
    examine_drill(x);
    return NULL;
}
