#include "backup/retention/retention.h"

#include "backup/retention/sweep.h"
#include "base/log.h"

typedef struct {
    archive *archive;
    root_chooser choose;
    const void *request;
    retention_result *result;
} retention_job;

static void warn_of_damage(const inventory *stock)
{
    VEC_EACH (backup, &stock->backups) {
        const char *name = backup->info->name;
        if (backup->flaw && !backup->inherited)
            log_warning("backup %s cannot be restored, and does not count: %s", name, backup->flaw);
        if (backup->mark == MARK_UNKNOWN)
            log_warning(
                "backup %s may be permanent: its metadata.json is unreadable; `wal-c backup-mark` settles it",
                name);
    }
}

static err *make_plan(const retention_job *job)
{
    retention_result *result = job->result;
    TRY(inventory_load(job->archive, &result->stock));
    warn_of_damage(&result->stock);
    result->plan = plan_new(&result->stock, clock_now());
    err *e = job->choose(&result->plan, job->request);
    return err_wrap(e ? e : plan_close(&result->plan), "nothing is deleted");
}

static err *plan_and_sweep(void *context, const lease *own)
{
    (void)own;
    const retention_job *job = context;
    TRY(make_plan(job));
    return err_hint(sweep(&job->result->stock, &job->result->plan), "run it again to finish the job");
}

static void add_folder(object_totals *totals, const backup_folder *folder)
{
    totals->objects += folder ? folder->keys.count : 0;
    totals->bytes += folder ? folder->bytes : 0;
}

static void add_up(retention_result *result)
{
    VEC_EACH (backup, &result->stock.backups)
        if (plan_removes_backup(&result->plan, backup))
            add_folder(&result->backups, backup->folder);
    VEC_EACH (folder, &result->stock.folders)
        if (plan_removes_leftover(&result->plan, folder))
            add_folder(&result->leftovers, folder);
    VEC_EACH (piece, &result->stock.wal) {
        if (!plan_removes_wal(&result->plan, piece))
            continue;
        result->wal.objects++;
        result->wal.bytes += piece->size;
    }
}

static void copy_remaining_wal(const retention_plan *plan, const timeline *before, timeline *after)
{
    const lineage *model = &plan->stock->model;
    bool stays = !plan->expires_wal || archive_inherits(model->archive, before->id);
    after->ends_at = before->ends_at;
    after->history.count = 0;
    VEC_EACH (span, &before->history)
        VEC_PUSH(&after->history, *span);
    VEC_EACH (run, &before->runs)
        for (lsn at = run->begin; at < run->end; at += model->tree.segment_size)
            if (stays || wal_ranges_hold(&plan->needed_wal, before->id, at))
                timeline_add_segment(after, at, model->tree.segment_size);
    VEC_EACH (partial, &before->partials)
        if (stays || wal_ranges_hold(&plan->needed_wal, before->id, *partial))
            VEC_PUSH(&after->partials, *partial);
    VEC_EACH (run, &before->tails)
        if (stays || wal_ranges_hold(&plan->needed_wal, before->id, run->begin))
            VEC_PUSH(&after->tails, *run);
}

static void model_remains(const retention_plan *plan, lineage *out)
{
    const lineage *model = &plan->stock->model;
    *out = (lineage){.archive = model->archive, .tree.segment_size = model->tree.segment_size};
    VEC_EACH (t, &model->tree.timelines)
        copy_remaining_wal(plan, t, timeline_tree_add(&out->tree, t->id));
    VEC_EACH (backup, &plan->stock->backups) {
        if (backup->flaw || plan_removes_backup(plan, backup))
            continue;
        backup_info copy = backup_info_copy(backup->info);
        copy.finish_time = copy.finish_time ? copy.finish_time : backup->finished;
        /* Its chain is sound, though a link that lacks only its own WAL is left out here. */
        str_replace(&copy.parent, NULL);
        VEC_PUSH(&out->backups, copy);
    }
    catalog_sort(&out->backups);
}

static void find_windows(retention_result *result)
{
    const lineage *model = &result->remaining;
    model_remains(&result->plan, &result->remaining);
    VEC_EACH (t, &model->tree.timelines)
        if (!archive_inherits(model->archive, t->id))
            lineage_own_windows(model, t, &result->windows);
    VEC_EACH (window, &result->windows)
        window->last_position = window->reach.end;
    log_and_free(LOG_WARNING,
                 err_wrap(windows_find_times(model, &result->windows), "find when the windows end"));
}

err *retention_run(archive *a, root_chooser choose, const void *request, bool confirm, retention_result *out)
{
    retention_job job = {a, choose, request, out};
    cluster_identity owner;
    *out = (retention_result){0};
    TRY(archive_owner(a, &owner));
    TRY(confirm ? sweep_exclusively(a, plan_and_sweep, &job) : make_plan(&job));
    add_up(out);
    find_windows(out);
    return NULL;
}

void retention_result_free(retention_result *result)
{
    VEC_FREE(&result->windows);
    lineage_free(&result->remaining);
    plan_free(&result->plan);
    inventory_free(&result->stock);
}
