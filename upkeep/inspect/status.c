#include "upkeep/inspect/status.h"

#include "base/text.h"

static void end_at_known_damage(const lineage *model, recovery_window *window)
{
    const stored_finding *damage =
        lineage_wal_damage(model, &window->timeline->history, window->last->start, window->reach.end);
    if (damage)
        window->reach.end = MAX(damage->wal.begin, window->first->finish);
}

/*
 * Damaged WAL must be shown, not fail the command. A window that ends in it is taken to end with its backups.
 */
static err *find_times(archive_status *status)
{
    VEC_EACH (window, &status->windows)
        end_at_known_damage(&status->model, window);
    err *e = windows_find_times(&status->model, &status->windows);
    if (!err_is(e, ERR_CORRUPT))
        return e;
    err_free(e);
    VEC_EACH (window, &status->windows) {
        e = windows_find_times(&status->model, &(recovery_windows){window, 1});
        if (err_is(e, ERR_CORRUPT)) {
            VEC_PUSH(&status->unreadable, (unreadable_end){window, str_copy(err_message(e))});
            window->last_position = window->last->finish;
            window->complete_until = window->last->finish_time;
        }
        TRY(err_ignore(ERR_CORRUPT, e));
    }
    return NULL;
}

/* Each takes requests of its own, so they are read in parallel. */
enum { WINDOW_TIMES, LAST_DRILL, SUCCESSION, PREDECESSOR, DETAIL_COUNT };

static err *read_detail(void *unused, size_t detail, void *subject)
{
    (void)unused;
    archive_status *status = subject;
    archive *a = status->archive;
    if (detail == WINDOW_TIMES)
        return find_times(status);
    if (detail == LAST_DRILL)
        return drill_record_get(a, &status->last_drill);
    if (detail == SUCCESSION)
        return succession_judge(a, &status->model.tree, &status->succession);
    return archive_branch_name(a) ? NULL : predecessor_get(a, &status->upgraded_from);
}

static err *summarise(archive_status *status)
{
    const lineage *model = &status->model;
    VEC_EACH (t, &model->tree.timelines) {
        status->wal_bytes += t->stored_bytes;
        status->newest_wal = MAX(status->newest_wal, t->last_stored);
        if (!archive_inherits(status->archive, t->id))
            lineage_own_windows(model, t, &status->windows);
    }
    VEC_EACH (backup, &model->backups) {
        if (backup->home != status->archive)
            continue;
        status->backup_bytes += backup->stored_size;
        status->newest_backup = MAX(status->newest_backup, backup->finish_time);
    }
    return run_for_each(DETAIL_COUNT, status, DETAIL_COUNT, read_detail, NULL);
}

static err *add_branches(archive_status *parent, const branch_records *all)
{
    VEC_EACH (record, all) {
        if (!text_equal(record->parent, archive_branch_name(parent->archive)))
            continue;
        archive_status *status = NEW(archive_status);
        VEC_PUSH(&parent->branches, status);
        status->archive = archive_open_branch(archive_main(parent->archive), record->name);
        TRY(lineage_load_branch(status->archive, &parent->model, &status->model));
        TRY(summarise(status));
        TRY(add_branches(status, all));
    }
    return NULL;
}

err *status_load(archive *a, archive_status *out)
{
    AUTO_BRANCH_RECORDS branch_records all = {0};
    cluster_identity owner;
    *out = (archive_status){.archive = a};
    TRY(lineage_load(a, TIMELINES_WITH_WAL, &out->model));
    /* Only the WAL tells the segment size of WAL-G's archives, and a wrong guess shows all of it as lost. */
    TRY(archive_owner(a, &owner));
    TRY(owner.segment_size ? NULL : archive_check_key(a));
    TRY(summarise(out));
    TRY(branch_records_list(archive_store(archive_main(a)), &all));
    TRY(fill_holds_list_among(a, &all, &out->holds));
    return add_branches(out, &all);
}

void status_free(archive_status *status)
{
    VEC_EACH (branch, &status->branches) {
        status_free(*branch);
        archive_close((*branch)->archive);
        free(*branch);
    }
    VEC_FREE(&status->branches);
    fill_holds_free(&status->holds);
    predecessor_free(&status->upgraded_from);
    drill_record_free(&status->last_drill);
    VEC_EACH (end, &status->unreadable)
        free(end->problem);
    VEC_FREE(&status->unreadable);
    VEC_FREE(&status->windows);
    succession_free(&status->succession);
    lineage_free(&status->model);
    archive_close(status->spread);
    status->spread = NULL;
}
