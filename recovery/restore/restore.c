#include "recovery/restore/restore.h"

#include "backup/catalog/readings.h"
#include "backup/catalog/windows.h"
#include "backup/unpack/disposable_mark.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "postgres/postmaster.h"
#include "postgres/primary.h"
#include "postgres/server.h"
#include "recovery/branch/create.h"
#include "recovery/branch/writer.h"
#include "recovery/configure/cluster_files.h"
#include "recovery/plan/membership.h"
#include "recovery/plan/timeline_choice.h"
#include "recovery/restore/files.h"
#include "recovery/restore/preview.h"
#include "recovery/restore/wal_prefetch.h"
#include "recovery/start/standby_slot.h"
#include "recovery/start/start.h"
#include "wal/objects/role.h"
#include "wal/timeline/gap_evidence.h"
#include "wal/writer/claim.h"

#define SEGMENTS_TO_START_ON 4

typedef struct {
    archive *source;
    archive *own; /* that the server will use: the source, or a new branch of it */
    const restore_request *request;
    restore_result *result;
    lineage model;
    succession cluster;
    recovery_plan plan;
    claim claim; /* if it contends */
    file_restore files;
    recovery_setup setup;
    host_fit fit;
    restore_preview preview;
    char *programs;
    bool made_slot;
} restore_run;

static bool is_beside_source(const restore_run *run)
{
    AUTO_FREE char *host = process_host_name();
    return text_equal(run->plan.backup->host, host);
}

/* Fails unless the server that a standby is to follow belongs to the archive's history. */
static err *identify_primary(const restore_run *run, server_identity *primary)
{
    replication *walsender = NULL;
    err *e = replication_open(&(connection_config){.database = run->request->primary}, &walsender);
    if (!e)
        e = replication_identify(walsender, primary);
    if (!e)
        e = membership_check(run->source, walsender, primary);
    replication_close(walsender);
    return e;
}

/* Of a configuration that cannot be read yet, this much is known all the same. A drill forces a private
 * socket. */
static err *check_port(const restore_run *run)
{
    const char *original = run->plan.backup->data_directory;
    if (!run->fit.sees_part || !run->request->start || run->request->forced ||
        conf_settings_find(&run->fit.wanted.settings, "port") || !original || !is_beside_source(run) ||
        !server_is_running(original))
        return NULL;
    return err_hint(
        err_new(ERR_CONFLICT, "the server in \"%s\", whose port it would take, is running", original),
        "give it another than %s with --listen-port, or stop that server", postmaster_of(original).port.text);
}

/* The archive alone is enough to start on, so a primary that is out of reach is no reason to stop. */
static err *check_primary(restore_run *run)
{
    const restore_request *request = run->request;
    AUTO_BUF buf conninfo = {0};
    AUTO_BUF buf password = {0};
    if (!request->primary)
        return NULL;
    TRY(primary_conninfo_prepare(request->primary, "", &conninfo, &password));
    err *e = primary_prepare(request->primary, run->plan.backup->system_id,
                             request->dry_run ? NULL : request->slot, &run->setup.limits);
    /* A replica of another history than its leader's would start, and then never stream. */
    if (!e && request->for_patroni)
        return err_wrap(identify_primary(run, &(server_identity){0}), "compare the leader with the archive");
    if (!err_is(e, ERR_TRANSIENT))
        return e;
    log_and_free(LOG_WARNING, err_hint(e, "the standby will keep trying"));
    return NULL;
}

static void note_what_is_missing(restore_run *run)
{
    const strings *slots = &run->files.index->replication_slots;
    AUTO_FREE char *slot_names = strings_join(slots, ", ");
    if (slots->count > 0)
        strings_add(
            &run->result->missing,
            str_format("replication slots (%s): their standbys, receivers and subscribers need new ones",
                       slot_names));
    AUTO_STRINGS strings skipped = {0};
    VEC_EACH (database, &run->files.skipped)
        strings_add(&skipped, str_copy((*database)->text));
    AUTO_FREE char *database_names = strings_join(&skipped, ", ");
    bool dropped = run->request->start && !run->request->pause;
    if (skipped.count > 0)
        strings_add(&run->result->missing,
                    str_format("the other databases (%s)%s", database_names,
                               dropped ? "" : ": drop them once the server is promoted"));
}

/* 0 if the primary is out of reach, or the archive does not know its timeline. */
static timeline_id timeline_of_primary(const restore_run *run)
{
    server_identity primary = {0};
    err *e = identify_primary(run, &primary);
    bool is_known = !e && timeline_tree_find(&run->model.tree, primary.timeline);
    log_and_free(LOG_DEBUG, err_wrap(e, "learn the primary's timeline"));
    return is_known ? primary.timeline : 0;
}

/* A standby takes its side from the server that it is told to follow. */
static err *plan_recovery(restore_run *run)
{
    restore_request request = *run->request;
    TRY(succession_judge_by_book(run->source, &run->model.tree, &run->cluster));
    if (request.primary && !request.timeline && run->model.tree.timelines.count > 1)
        request.timeline = timeline_of_primary(run);
    return recovery_plan_make(&run->model, &run->cluster, &request, &run->plan);
}

/* Left to itself, a standby follows the highest number, even that of a timeline which was given up. */
static bool must_keep_timeline(const restore_run *run)
{
    const restore_request *request = run->request;
    if (!request->standby || request->timeline || run->plan.timeline == VEC_LAST(&run->model.tree.timelines))
        return request->timeline != 0;
    log_warning(
        "the standby is held to timeline %u, since the archive has a newer one that it must not follow; "
        "after the next failover, set its recovery_target_timeline to latest",
        run->plan.timeline->id);
    return true;
}

/* During a split each side keeps its commits, and only `resolve` gives any up. */
static err *refuse_turning_back(const restore_run *run)
{
    const timeline *current = timeline_tree_find(&run->model.tree, run->cluster.current);
    const timeline *named = timeline_tree_find(&run->model.tree, run->request->timeline);
    if (!named || run->request->take_over || succession_is_split(&run->cluster) ||
        history_find(&named->history, current->id) || timeline_divergence(named, current) == LSN_NEVER)
        return NULL;
    return err_hint(
        err_new(ERR_CONFLICT, "the cluster is timeline %u, and timeline %u lacks its WAL from %s on",
                current->id, named->id, format_lsn(timeline_divergence(named, current)).text),
        "leave out --timeline; or add --as-copy to look at timeline %u, or --take-over to go back to "
        "it and give up those commits",
        named->id);
}

static void make_claim(restore_run *run)
{
    const restore_request *request = run->request;
    run->claim = claim_new(&run->model.tree, &run->cluster.book, run->plan.timeline->id);
    run->claim.replaces = request->replace_primary;
    if (request->target.kind == TARGET_NONE)
        run->claim.take_at =
            segment_name(run->plan.timeline->id, run->plan.end, run->model.tree.segment_size);
}

/* A server that pauses asks when it is promoted, and the primary may run until then. */
static err *ask_for_primary(void *argument)
{
    restore_run *run = argument;
    return restore_contends(run->request) && !run->request->pause ? claim_ask(run->source, &run->claim)
                                                                  : NULL;
}

static err *load_model(void *argument)
{
    restore_run *run = argument;
    TRY(lineage_load(run->source, TIMELINES_WITH_WAL, &run->model));
    return run->request->target.kind == TARGET_NONE ? gap_evidence_find_deleted(run->source, &run->model.tree)
                                                    : NULL;
}

static err *load_terms(void *argument)
{
    restore_run *run = argument;
    return term_book_load(run->source, &run->cluster.book);
}

/* The report is no reason to fail a restore. */
static err *find_last_commit(void *argument)
{
    restore_run *run = argument;
    wal_path path = lineage_path(&run->model, run->plan.timeline);
    err *e = replay_ending(&path, run->plan.end, &run->result->ending);
    log_and_free(err_is(e, ERR_CANCELLED) ? LOG_DEBUG : LOG_WARNING, err_wrap(e, "find the last commit"));
    return NULL;
}

static err *preview_configuration(void *argument)
{
    restore_run *run = argument;
    double started = clock_elapsed();
    err *e = restore_preview_backup(&run->preview, &run->files.chain);
    log_debug("checking the configuration took %.3f s", clock_elapsed() - started);
    return e;
}

static err *check_new_branch(void *argument)
{
    const restore_run *run = argument;
    return run->request->new_branch
               ? branch_check_new(run->own, run->source, &run->plan, run->files.destination.root)
               : NULL;
}

/* The few round trips that read the configuration overlap those that the plan has left. */
static err *check_host(restore_run *run)
{
    const restore_request *request = run->request;
    const backup_info *backup = run->plan.backup;
    host_request host = {.changes = &request->changes,
                         .major_version = backup->server_version / 10000,
                         .programs = run->programs ? run->programs : request->programs,
                         .old_directory = backup->data_directory,
                         .skipped = &run->files.skipped,
                         .is_standby = request->standby,
                         .starts_here = request->start || request->for_patroni};
    TRY(request->for_patroni ? NULL : cluster_files_check(run->setup.data_directory, host.major_version));
    TRY(host_fit_begin(&host, run->setup.data_directory, &run->fit));
    TRY(restore_preview_begin(&run->setup, is_beside_source(run), &run->preview));
    TRY(RUN_TOGETHER(run, preview_configuration, check_new_branch,
                     request->dry_run ? find_last_commit : NULL));
    TRY(host_findings_refuse_plan(&run->fit.findings, request->start && !request->forced));
    return check_port(run);
}

static err *plan(restore_run *run)
{
    const restore_request *request = run->request;
    restore_result *result = run->result;
    TRY(restore_request_check(request));
    TRY(archive_load_branch(run->source));
    TRY(RUN_TOGETHER(run, load_model, load_terms));
    /* Only the WAL tells the segment size of WAL-G's archives. */
    cluster_identity owner;
    TRY(archive_owner(run->source, &owner));
    TRY(owner.segment_size ? NULL : archive_check_key(run->source));
    TRY(plan_recovery(run));
    if (restore_contends(request)) {
        TRY(refuse_turning_back(run));
        make_claim(run);
    }
    destination_request where = request->destination;
    where.replays_wal = true;
    where.keeps_inside = run->plan.is_copy || request->new_branch || archive_branch_name(run->source);
    where.primary = request->primary;
    TRY(files_plan(&run->model.backups, run->plan.backup, &where, &request->only_databases, &run->files));
    if (request->start)
        TRY(server_find_programs(run->plan.backup->server_version / 10000, request->programs,
                                 &run->programs));
    if (request->new_branch)
        run->own = archive_open_branch(archive_main(run->source), request->new_branch);
    run->setup = (recovery_setup){
        run->own,        request, &run->plan, run->files.destination.root, must_keep_timeline(run),
        .fit = &run->fit};
    TRY(check_host(run));
    TRY(check_primary(run));

    uint32_t size = run->model.tree.segment_size;
    result->directory = str_copy(run->files.destination.root);
    result->backup = backup_info_copy(run->plan.backup);
    result->followed = result->timeline = run->plan.timeline->id;
    result->end = run->plan.end;
    result->segment_count = divide_up(run->plan.end - segment_start(run->plan.backup->start, size), size);
    result->is_copy = run->plan.is_copy;
    result->branch = run->plan.is_copy ? NULL : str_copy(archive_branch_name(run->own));
    result->writes_to = run->plan.is_copy ? NULL : str_copy(archive_location(run->own));
    note_what_is_missing(run);
    return NULL;
}

static err *download_files(void *run)
{
    return files_write(&((restore_run *)run)->files);
}

static err *download_first_wal(void *argument)
{
    restore_run *run = argument;
    wal_path path = lineage_path(&run->model, run->plan.timeline);
    /*
     * Replay keeps one core busy, so it is sooner over if it starts early and the others fetch meanwhile. A
     * server that takes queries needs the limits that the WAL shows.
     */
    bool hurries = run->request->start && !run->request->standby && !run->request->pause;
    uint64_t wanted = hurries ? SEGMENTS_TO_START_ON * (uint64_t)path.tree->segment_size : UINT64_MAX;
    /* A standby would ask for a damaged segment for ever, and never take queries. */
    lsn vital_until = run->request->standby ? run->plan.backup->finish : 0;
    return wal_prefetch(&path, run->plan.backup->start, run->plan.end, vital_until,
                        run->files.destination.root, MIN(run->files.spare_space / 2, wanted),
                        run->request->accept_gap, &run->setup.limits);
}

static err *write_role(const restore_run *run)
{
    const destination *d = &run->files.destination;
    bool stops = run->plan.last_record || run->request->target.kind != TARGET_NONE;
    TRY(archive_load_branch(run->own));
    return role_write(d->root, &(server_role){.archive = (char *)archive_location(archive_main(run->own)),
                                              .branch = (char *)archive_branch_name(run->own),
                                              .branch_created = archive_branch(run->own)->created,
                                              .is_copy = run->plan.is_copy,
                                              .beside_source = is_beside_source(run),
                                              .replay_from = run->plan.backup->start,
                                              .replay_until = stops ? run->plan.end : LSN_NEVER,
                                              .tablespace_folder = run->files.index->tablespace_folder,
                                              .mapped_from = d->mapped_from,
                                              .mapped_to = d->mapped_to});
}

/* Patroni would rebuild a server of its own that `discard` had removed. */
static err *mark_if_disposable(const restore_run *run)
{
    return disposable_mark(run->files.destination.root,
                           (run->plan.is_copy || archive_branch_name(run->own)) &&
                               !run->request->for_patroni);
}

static err *write_settings(restore_run *run)
{
    control backed_up;
    TRY(destination_control(&run->files.destination, &backed_up));
    limits_raise(&run->setup.limits, &backed_up.limits);
    run->setup.moves_tablespaces = run->files.destination.mapped_from.count > 0 ||
                                   run->files.destination.is_fenced ||
                                   (run->request->standby && is_beside_source(run));
    run->setup.gap_after_target = run->request->target.kind != TARGET_NONE && run->plan.gap_follows;
    TRY(restore_preview_files(&run->preview));
    TRY(write_role(run));
    TRY(claim_save(run->files.destination.root, restore_contends(run->request) ? &run->claim : NULL));
    TRY(recovery_config_write(&run->setup, &run->result->missing));
    TRY(mark_if_disposable(run));
    return destination_commit(&run->files.destination);
}

/* A directory whose old primary is alive is completed all the same, but cannot promote. */
static err *configure(restore_run *run)
{
    const restore_request *request = run->request;
    run->claim.checks_heads = !request->pause;
    /* A server that is started now asks for itself in a moment. */
    err *refusal = request->start ? NULL : ask_for_primary(run);
    if (refusal && !err_is(refusal, ERR_CONFLICT))
        return refusal;
    /* Before a start by hand, hours may pass, and the dead primary's backlog may arrive. */
    run->claim.checks_heads &= refusal || request->start || request->for_patroni;
    err *e = write_settings(run);
    if (!e && !run->plan.is_copy && !request->standby)
        e = branch_note_writer(run->own, run->files.destination.root);
    return err_first(e, refusal);
}

static err *account_for_recovery(restore_run *run, const history *promoted)
{
    lsn reached = VEC_LAST(promoted)->begin, planned = run->plan.end;
    const wal_ending *ending = &run->result->ending;
    /* With a target, the server itself refuses to stop short. */
    if (run->request->target.kind == TARGET_NONE && reached <= ending->last_record)
        return err_hint(err_new(ERR_CORRUPT,
                                "the server promoted at %s, though the archive's WAL goes on to %s",
                                format_lsn(reached).text, format_lsn(planned).text),
                        "it lacks commits, so do not start it again; its log says why replay ended, and "
                        "`wal-c verify` checks the WAL");
    if (reached > ending->last_commit && reached <= planned)
        return NULL;
    /* A copy has also replayed what was archived meanwhile. */
    timeline_tree now;
    err *e = timeline_tree_load(run->source, TIMELINES_WITH_WAL, &now);
    if (!e)
        e = replay_ending(&(wal_path){run->source, &now, &run->plan.timeline->history}, reached,
                          &run->result->ending);
    timeline_tree_free(&now);
    log_and_free(LOG_WARNING, err_wrap(e, "find the last commit"));
    return NULL;
}

/* A server that wal-fetch has refused says only that its recovery failed. */
static err *explain_lost_contest(const restore_run *run, err *e)
{
    claim left = {0};
    err *refusal = e && !err_is(e, ERR_CANCELLED) ? claim_load(run->result->directory, &left) : NULL;
    if (left.token && !refusal && !run->request->pause)
        refusal = claim_ask(run->source, &left);
    claim_free(&left);
    return err_is(refusal, ERR_CONFLICT) ? err_first(refusal, e) : err_first(e, refusal);
}

static err *start(restore_run *run)
{
    restore_result *result = run->result;
    start_job job = {&run->setup, run->own, run->model.tree.segment_size, run->programs, &run->files.skipped};
    AUTO_HISTORY history promoted = {0};
    double started = clock_elapsed();
    TRY(explain_lost_contest(run, start_and_recover(&job, &promoted)));
    TRY(corrections_forget(result->directory));
    result->replay_seconds = clock_elapsed() - started;
    result->port = postmaster_of(result->directory).port;
    result->state = run->request->standby ? SERVER_FOLLOWING
                    : run->request->pause ? SERVER_PAUSED
                                          : SERVER_PROMOTED;
    if (result->state != SERVER_PROMOTED)
        return NULL;
    result->timeline = history_timeline(&promoted);
    reading_replayed(&run->model, run->plan.backup, &run->plan.timeline->history, VEC_LAST(&promoted)->begin);
    return start_undo_on_failure(&job, account_for_recovery(run, &promoted));
}

static err *run_restore(restore_run *run, plan_announcer announce)
{
    double started = clock_elapsed();
    TRY(plan(run));
    if (run->request->dry_run)
        return NULL;
    announce(run->request, run->result);
    if (!run->fit.sees_part)
        host_findings_log(&run->fit.findings);
    /* A refusal must not cost the files that are there, which may be a standby's. */
    TRY(run->files.destination.reused ? ask_for_primary(run) : NULL);
    TRY(corrections_secure(&run->fit.wanted, run->result->directory));
    run->files.replays_next = true;
    TRY(files_open(run->source, &run->files));
    TRY(mark_if_disposable(run));
    /* From here on the branch protects its backup from WAL-G's `delete`. */
    if (run->request->new_branch)
        TRY(branch_create(run->own, &run->model, &run->plan));
    TRY(RUN_TOGETHER(run, download_files, download_first_wal, find_last_commit, ask_for_primary));
    if (!run->request->start)
        hold_let_go(run->files.hold);
    run->result->totals = run->files.totals;
    run->result->totals.downloaded += run->preview.downloaded;
    run->result->download_seconds = clock_elapsed() - started;
    TRY(configure(run));
    run->result->state = SERVER_STOPPED;
    TRY(recovery_config_late_refusal(&run->setup));
    TRY(standby_slot_make(run->request, &run->made_slot));
    return run->request->start ? start(run) : NULL;
}

err *restore(archive *a, const restore_request *request, plan_announcer announce, restore_result *out)
{
    *out = (restore_result){0};
    restore_run run = {.source = a, .own = a, .request = request, .result = out};
    err *e = run_restore(&run, announce);
    if (e && run.made_slot)
        standby_slot_undo(request);
    if (run.fit.port && out->state <= SERVER_STOPPED)
        out->port = label_of("%u", run.fit.port);
    host_findings_move(&run.fit.findings, &out->findings);
    host_findings_move(&run.preview.real_fit.findings, &out->real_findings);
    restore_preview_free(&run.preview);
    host_fit_free(&run.fit);
    free(run.programs);
    files_free(&run.files);
    claim_free(&run.claim);
    succession_free(&run.cluster);
    lineage_free(&run.model);
    if (run.own != a)
        archive_close(run.own);
    return err_wrap(e, "restore into \"%s\"", request->destination.directory);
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
