/*
 * The steps of a restore, in an order that a crash or a refusal at any point leaves safe.
 *
 * Nothing is written until the plan is proved. From then on the directory has no pg_control, so no server can
 * start on it before its files, its role, its claim and its configuration are all durable. A server that is
 * to succeed a primary asks whether that primary is alive: before it overwrites any file, beside the
 * download, and again after it. A standby's slot is made last, so that a failure leaves none behind.
 */
#include "backup/catalog/copies.h"
#include "backup/catalog/windows.h"
#include "backup/unpack/disposable_mark.h"
#include "recovery/branch/create.h"
#include "recovery/branch/writer.h"
#include "recovery/instant/replay_hints.h"
#include "recovery/restore/run.h"
#include "recovery/restore/wal_prefetch.h"
#include "recovery/start/standby_slot.h"

/* A server that pauses asks when it is promoted, and the primary may run until then. */
static err *ask_for_primary(void *argument)
{
    restore_run *run = argument;
    bool asks_now = new_server_contends(run->server) && !new_server_pauses(run->server);
    return asks_now ? claim_ask(run->planned.source, &run->planned.claim) : NULL;
}

static err *mark_if_disposable(const restore_run *run)
{
    return disposable_mark(run->setup.data_directory, new_server_may_be_discarded(run->server));
}

static err *open_destination(restore_run *run)
{
    /* A refusal must not cost the files that are there, which may be a standby's. */
    TRY(run->files.destination.reused ? ask_for_primary(run) : NULL);
    TRY(corrections_secure(&run->fit.wanted, run->setup.data_directory));
    run->files.replays_next = true;
    run->files.forks_branch = run->server->new_branch != NULL;
    TRY(files_open(run->planned.source, &run->files));
    return mark_if_disposable(run);
}

static err *download_files(void *argument)
{
    restore_run *run = argument;
    const new_server *server = run->server;
    if (!new_server_starts_unfinished(server))
        return files_write(&run->files);
    return files_lay_out(
        &run->files,
        (lay_out_job){.through = run->setup.archive,
                      .settings = server->fill_settings ? server->fill_settings : server->saved_settings,
                      .is_thin = server->data == DATA_THIN,
                      .needs_hold = !new_server_is_copy(server)});
}

static err *download_first_wal(void *argument)
{
    restore_run *run = argument;
    const recovery_plan *plan = &run->planned.plan;
    wal_path path = lineage_path(&run->planned.model, plan->timeline);
    /* A server that takes queries must be configured with the limits that the WAL shows. */
    bool hurries = new_server_is_started_by_us(run->server) && !new_server_stays_in_recovery(run->server);
    uint64_t wanted = hurries
                          ? wal_prefetch_to_start_on(plan->backup->start, plan->end, path.tree->segment_size)
                          : UINT64_MAX;
    /* A standby would ask for a damaged segment for ever, and never take queries. */
    lsn vital_until = new_server_is_standby(run->server) ? plan->backup->finish : 0;
    return wal_prefetch(&path, plan->backup->start, plan->end, vital_until, run->setup.data_directory,
                        MIN(run->files.spare_space / 2, wanted), plan->goal.accept_gap, &run->setup.limits,
                        new_server_starts_unfinished(run->server) ? &run->named : NULL);
}

static err *download(restore_run *run)
{
    /* `restore_start` finds the last commit while the server replays. */
    TRY(RUN_TOGETHER(run, download_files, download_first_wal, ask_for_primary,
                     new_server_is_started_by_us(run->server) ? NULL : restore_find_last_commit));
    if (!new_server_is_started_by_us(run->server))
        hold_let_go(run->files.hold);
    run->result->totals = run->files.totals;
    run->result->totals.downloaded += run->preview.downloaded;
    return NULL;
}

static err *configure_and_commit(restore_run *run)
{
    destination *d = &run->files.destination;
    TRY(recovery_setup_take_files(&run->setup, d));
    TRY(restore_preview_files(&run->preview));
    TRY(archive_load_branch(run->setup.archive));
    TRY(recovery_setup_write_role(&run->setup, d, run->files.index->tablespace_folder));
    TRY(claim_save(d->root, new_server_contends(run->server) ? &run->planned.claim : NULL));
    TRY(recovery_config_write(&run->setup, &run->result->missing));
    TRY(mark_if_disposable(run));
    return destination_commit(d);
}

/* A directory whose old primary is alive is completed all the same, but cannot promote. */
static err *complete(restore_run *run)
{
    const new_server *server = run->server;
    run->planned.claim.checks_heads = !new_server_pauses(server);
    /* A server that is started now asks for itself in a moment. */
    err *refusal = new_server_is_started_by_us(server) ? NULL : ask_for_primary(run);
    if (refusal && !err_is(refusal, ERR_CONFLICT))
        return refusal;
    /* Before a start by hand, hours may pass, and the dead primary's backlog may arrive. */
    run->planned.claim.checks_heads &= refusal || new_server_starts_here(server);
    err *e = configure_and_commit(run);
    if (!e && !new_server_is_copy(server) && !new_server_is_standby(server))
        e = branch_note_writer(run->setup.archive, run->setup.data_directory);
    return err_first(e, refusal);
}

/* The server starts the filler, which finds these requests waiting, and lets replay go first while we stay.
 */
static err *prepare_filler(restore_run *run)
{
    fill_map *map = &run->unfinished.map;
    TRY(fill_directory_join(run->setup.data_directory, &run->unfinished));
    VEC_EACH (named, &run->named) {
        hint_maps_of_block(map, named->relation, run->files.index->tablespace_folder, named->lowest_block);
        hint_maps_of_block(map, named->relation, run->files.index->tablespace_folder, named->highest_block);
    }
    return fill_map_error(&run->unfinished, fill_map_take_role(map, FILL_ROLE_STARTER));
}

static err *run_restore(restore_run *run, plan_announcer announce)
{
    double started = clock_elapsed();
    TRY(restore_prepare(run));
    if (run->planned.request->dry_run)
        return NULL;
    announce(run->planned.request, run->result);
    if (!run->fit.sees_only_some)
        host_findings_log(&run->fit.findings);
    TRY(open_destination(run));
    /* From here on the branch protects its backup from WAL-G's `delete`. */
    if (run->server->new_branch)
        TRY(branch_create(run->server, run->setup.archive, &run->planned.model, &run->planned.plan));
    TRY(download(run));
    run->is_written = true;
    run->result->download_seconds = clock_elapsed() - started;
    TRY(complete(run));
    run->result->state = SERVER_STOPPED;
    TRY(recovery_config_late_refusal(&run->setup));
    TRY(standby_slot_make(&run->server->upstream, &run->made_slot));
    if (!new_server_is_started_by_us(run->server))
        return NULL;
    TRY(new_server_starts_unfinished(run->server) ? prepare_filler(run) : NULL);
    return restore_start(run);
}

/* Sets `*again` if the backup has failed, and another archive may do better. */
static err *restore_once(archive *a, const restore_request *request, plan_announcer announce,
                         restore_result *out, bool *again)
{
    *out = (restore_result){0};
    new_server server = request->server;
    restore_run run = {.server = &server, .result = out, .planned = {a, request}, .setup.archive = a};
    err *e = run_restore(&run, announce);
    const backup_info *backup = run.planned.plan.backup;
    *again = e && backup && !run.is_written && copies_go_on(a, &run.planned.model.backups, backup, e);
    if (e && run.made_slot)
        standby_slot_undo(&request->server.upstream);
    if (run.fit.port && out->state <= SERVER_STOPPED)
        out->port = label_of("%u", run.fit.port);
    host_findings_move(&run.fit.findings, &out->findings);
    host_findings_move(&run.preview.real_fit.findings, &out->real_findings);
    restore_preview_free(&run.preview);
    host_fit_free(&run.fit);
    free(run.programs);
    fill_directory_close(&run.unfinished);
    VEC_FREE(&run.named);
    files_free(&run.files);
    planning_free(&run.planned);
    if (run.setup.archive != a)
        archive_close(run.setup.archive);
    return err_wrap(e, "restore into \"%s\"", request->server.place.directory);
}

err *restore(archive *a, const restore_request *request, plan_announcer announce, restore_result *out)
{
    for (;;) {
        bool again = false;
        err *e = restore_once(a, request, announce, out, &again);
        if (!again)
            return e;
        err_free(e);
        restore_result_free(out);
    }
}

void restore_result_free(restore_result *result)
{
    free(result->directory);
    free(result->branch);
    free(result->writes_to);
    backup_info_free(&result->backup);
    strings_free(&result->missing);
    host_findings_free(&result->findings);
    host_findings_free(&result->real_findings);
}
