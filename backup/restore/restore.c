#include "backup/restore/restore.h"

#include <unistd.h>

#include "backup/restore/files.h"
#include "backup/restore/recovery_config.h"
#include "backup/restore/start.h"
#include "base/log.h"
#include "postgres/server.h"
#include "wal/heads.h"

typedef struct {
    archive *archive;
    const restore_request *request;
    restore_result *result;
    lineage model;
    recovery_plan plan;
    file_restore files;
    char *programs;
} restore_run;

static err *plan(restore_run *run)
{
    const restore_request *request = run->request;
    if (geteuid() == 0)
        return err_hint(err_new(ERR_INVALID, "PostgreSQL does not run as root, or on files that root owns"),
                        "run this as the server's user: sudo -u postgres wal-c restore ...");
    TRY(lineage_load(run->archive, TIMELINES_WITH_WAL, &run->model));
    TRY(recovery_plan_make(&run->model, request, &run->plan));
    TRY(files_plan(run->archive, run->plan.backup, &request->destination, &run->files));
    if (request->start)
        TRY(server_find_programs(run->plan.backup->server_version / 10000, request->programs,
                                 &run->programs));
    return NULL;
}

static void note_missing_slots(restore_run *run)
{
    if (run->files.index.replication_slots.count == 0)
        return;
    AUTO_FREE char *names = strings_join(&run->files.index.replication_slots, ", ");
    strings_add(
        &run->result->missing,
        str_format("replication slots (%s): their standbys, receivers and subscribers need new ones", names));
}

/* The report is no reason to fail a restore. */
static void find_last_commit(restore_run *run, lsn until)
{
    err *e = replay_last_commit(run->archive, &run->model.tree, &run->plan.timeline->history, until,
                                &run->result->commit);
    log_and_free(err_is(e, ERR_CANCELLED) ? LOG_DEBUG : LOG_WARNING, err_wrap(e, "find the last commit"));
}

static err *download(void *context, size_t what, void *unused)
{
    (void)unused;
    restore_run *run = context;
    if (what == 0)
        return files_write(&run->files);
    find_last_commit(run, run->plan.end);
    return NULL;
}

/* A directory whose old primary is alive is completed all the same, but cannot promote. */
static err *configure(restore_run *run)
{
    AUTO_FREE char *heads =
        run->plan.is_copy ? NULL : heads_describe(&run->model.tree, run->plan.timeline->id);
    err *refusal = heads ? heads_check(run->archive, heads) : NULL;
    if (refusal && !err_is(refusal, ERR_CONFLICT))
        return refusal;
    err *e = recovery_config_write(run->archive, run->request, &run->plan, run->files.destination.root,
                                   refusal || run->request->start ? heads : NULL, &run->result->missing);
    if (!e)
        e = destination_commit(&run->files.destination);
    return err_first(e, refusal);
}

static err *account_for_recovery(restore_run *run, const history *promoted)
{
    uint32_t size = run->model.tree.segment_size;
    lsn reached = VEC_LAST(promoted)->begin, planned = run->plan.end;
    last_commit *commit = &run->result->commit;
    if (commit->found ? reached <= commit->position : reached + 2 * (lsn)size < planned)
        return err_hint(err_new(ERR_CORRUPT,
                                "the server promoted at %s, though the archive's WAL goes on to %s",
                                format_lsn(reached).text, format_lsn(planned).text),
                        "keep clients away from it; its log says why replay ended");
    if (reached <= planned)
        return NULL;
    /* A copy has also replayed what was archived meanwhile. */
    timeline *followed = timeline_tree_find(&run->model.tree, run->plan.timeline->id);
    for (lsn start = segment_start(planned, size); start < reached; start += size)
        timeline_add_segment(followed, start, size);
    find_last_commit(run, reached);
    return NULL;
}

static err *start(restore_run *run)
{
    const char *root = run->files.destination.root;
    start_job job = {run->archive, run->request, &run->plan, run->model.tree.segment_size,
                     root,         run->programs};
    AUTO_HISTORY history promoted = {0};
    TRY(start_and_recover(&job, &promoted));
    run->result->started = true;
    run->result->timeline = history_timeline(&promoted);
    run->result->port = postmaster_of(root).port;
    return account_for_recovery(run, &promoted);
}

static err *run_restore(restore_run *run)
{
    restore_result *result = run->result;
    TRY(plan(run));
    result->directory = str_copy(run->files.destination.root);
    result->backup = str_copy(run->plan.backup->name);
    result->is_copy = run->plan.is_copy;
    result->timeline = run->plan.timeline->id;
    note_missing_slots(run);
    TRY(run_for_each(2, NULL, 2, download, run));
    result->totals = run->files.totals;
    TRY(configure(run));
    return run->request->start ? start(run) : NULL;
}

err *restore(archive *a, const restore_request *request, restore_result *out)
{
    *out = (restore_result){0};
    restore_run run = {.archive = a, .request = request, .result = out};
    err *e = run_restore(&run);
    free(run.programs);
    files_free(&run.files);
    lineage_free(&run.model);
    return err_wrap(e, "restore into \"%s\"", request->destination.directory);
}

void restore_result_free(restore_result *result)
{
    free(result->directory);
    free(result->backup);
    strings_free(&result->missing);
}
