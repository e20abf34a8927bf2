/*
 * The order of events in `expire` and `delete`.
 *
 * It loads the inventory and makes a plan. If the plan relies on a backup that nobody has read back, it reads
 * that backup and plans again, since the reading may find damage. Only a plan that needs no further reading
 * is carried out. Without --confirm, nothing is read back or deleted.
 */
#include "upkeep/retention/retention.h"

#include "base/log.h"
#include "base/text.h"
#include "upkeep/retention/assess.h"
#include "upkeep/retention/safeguard.h"
#include "upkeep/retention/sweep.h"
#include "upkeep/verify/read_back.h"
#include "upkeep/versions/freeing.h"

typedef struct {
    archive *archive;
    root_chooser choose;
    const void *request;
    bool confirm;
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

static void warn_of_plan(const retention_plan *plan)
{
    VEC_EACH (backup, &plan->stock->backups)
        if (plan_reasons(plan, backup) & 1U << KEPT_UNVERIFIED)
            log_warning("keeping backup %s, since the one that would replace it cannot be read back without "
                        "the key; `wal-c verify LATEST` on a host that has the key settles that",
                        backup->info->name);
    VEC_EACH (job, &plan->stock->jobs)
        if (job->live && job->kind == JOB_REPLAYS_WAL)
            log_info("keeping the WAL from %s on for %s, until %s unless it fetches more",
                     backup_name_segment(job->backup).text, job->holder, format_instant(job->until).text);
    log_and_free(LOG_WARNING,
                 err_wrap(succession_require_one(&plan->stock->succession), "keeping every side"));
}

/* The credentials may not allow storing a finding, so the outcome goes straight into the inventory. */
static void apply_reading(inventory *stock, const backup_chain *members, const wal_ranges *wal,
                          const read_back_result *read)
{
    lineage *model = &stock->model;
    VEC_EACH (member, members) {
        backup_info *info = &model->backups.items[*member - model->backups.items];
        VEC_EACH (found, &read->members.damage)
            if (!info->damage && text_equal(found->backup, info->name))
                info->damage = str_copy(found->problem);
        info->read_back = info->damage || read->locked ? 0 : INT64_MAX;
        if (info->damage)
            log_warning("backup %s is damaged: %s", info->name, info->damage);
    }
    VEC_EACH (range, wal)
        if (!read->locked)
            wal_ranges_add(&stock->sound_wal, *range);
    VEC_EACH (found, &read->wal.damage) {
        stored_finding finding = wal_damage_as_finding(model, found);
        log_warning("%s is damaged: %s", found->key, found->problem);
        wal_ranges_remove(&stock->sound_wal, found->spoils);
        if (found->spoils.end)
            findings_add(&model->found, &finding);
    }
    assess_flaws(stock);
}

static bool spoils_wal(const wal_findings *wal)
{
    VEC_EACH (found, &wal->damage)
        if (found->spoils.end)
            return true;
    return false;
}

static err *mention_if_unrecorded(const backup_info *backup)
{
    AUTO_BACKUP_INFO backup_info now = {0};
    TRY(catalog_get_with_findings(backup->home, backup->name, &now));
    if (!now.read_back)
        log_info("the reading is not recorded, so the next run repeats it; that takes the right to "
                 "write " FINDINGS_FOLDER "*");
    return NULL;
}

static err *read_stand_in_back(inventory *stock, const needed_proof *proof)
{
    stored_backup *stand_in = &stock->backups.items[proof->stand_in - stock->backups.items];
    backup_chain members = {0};
    AUTO_WAL_RANGES wal_ranges wal = {0};
    read_back_result read;
    safeguard_unread(stock, proof, &members, &wal);
    log_info("reading backup %s back, before %s is deleted", stand_in->info->name,
             proof->removed->info->name);
    err *e = read_back(&stock->model, &members, &wal, false, &read);
    if (!e && read.wal.is_outdated && read.wal.damage.count == 0)
        e = err_hint(err_new(ERR_CONFLICT, "some of its WAL has just been removed or replaced"),
                     "run it again");
    if (!e)
        apply_reading(stock, &members, &wal, &read);
    stand_in->failed_reading = read.members.damage.count > 0 || spoils_wal(&read.wal);
    stand_in->lacks_key = read.locked != NULL;
    if (!e && members.count > 0 && !stand_in->failed_reading && !stand_in->lacks_key)
        e = mention_if_unrecorded(members.items[0]);
    read_back_result_free(&read);
    VEC_FREE(&members);
    return err_wrap(e, "read backup %s back", stand_in->info->name);
}

/* Each reading can change which backups count, so the plan is made afresh after it. */
static err *settle_plan(const retention_job *job)
{
    retention_result *result = job->result;
    instant now = MIN(clock_now(), archive_now(job->archive));
    for (needed_proof proof;;) {
        plan_free(&result->plan);
        result->plan = plan_new(&result->stock, now);
        TRY(job->choose(&result->plan, job->request));
        TRY(plan_close(&result->plan));
        TRY(safeguard_plan(&result->plan, &proof));
        if (!proof.stand_in)
            return NULL;
        if (!job->confirm) {
            log_info("backup %s would be read back first, and %s stays unless it is sound",
                     proof.stand_in->info->name, proof.removed->info->name);
            return NULL;
        }
        TRY(read_stand_in_back(&result->stock, &proof));
    }
}

static err *make_plan(const retention_job *job)
{
    retention_result *result = job->result;
    TRY(inventory_load(job->archive, &result->stock));
    TRY(owed_find(job->archive, job->confirm, &result->stock.peers));
    err *e = settle_plan(job);
    warn_of_damage(&result->stock);
    if (!e)
        warn_of_plan(&result->plan);
    return err_wrap(e, "nothing is deleted");
}

static err *plan_and_sweep(void *context, const lease *own)
{
    (void)own;
    const retention_job *job = context;
    TRY(make_plan(job));
    TRY(err_hint(sweep(&job->result->stock, &job->result->plan), "run it again to finish the job"));
    free_expired_versions(job->archive);
    return NULL;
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
    VEC_EACH (stored, &result->stock.wal) {
        if (!plan_removes_wal(&result->plan, stored))
            continue;
        result->wal.objects++;
        result->wal.bytes += stored->size;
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
        /* Its chain is sound, though a member that lacks only its own WAL is left out here. */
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
    retention_job job = {a, choose, request, confirm, out};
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
