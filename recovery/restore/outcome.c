/* Starting a restored server, and judging what its recovery came to. */
#include "backup/catalog/readings.h"
#include "base/log.h"
#include "postgres/postmaster.h"
#include "recovery/restore/run.h"
#include "recovery/start/start.h"

/* Fails if the server promoted short of the planned end. Otherwise updates the last commit. */
static err *account_for_recovery(restore_run *run, const history *promoted)
{
    lsn reached = VEC_LAST(promoted)->begin, planned = run->planned.plan.end;
    const wal_ending *ending = &run->result->ending;
    /* With a target, the server itself refuses to stop short. */
    if (run->planned.plan.goal.target.kind == TARGET_NONE && reached <= ending->last_record)
        return err_hint(err_new(ERR_CORRUPT,
                                "the server promoted at %s, though the archive's WAL goes on to %s",
                                format_lsn(reached).text, format_lsn(planned).text),
                        "it lacks commits, so do not start it again; its log says why replay ended, and "
                        "`wal-c verify` checks the WAL");
    if (reached > ending->last_commit && reached <= planned)
        return NULL;
    /* A copy has also replayed what was archived meanwhile. */
    AUTO_TIMELINE_TREE timeline_tree now = {0};
    err *e = timeline_tree_load(run->planned.source, TIMELINES_WITH_WAL, &now);
    if (!e)
        e = replay_ending(&(wal_path){run->planned.source, &now, &run->planned.plan.timeline->history},
                          reached, &run->result->ending);
    log_and_free(LOG_WARNING, err_wrap(e, "find the last commit"));
    return NULL;
}

/* When wal-fetch refuses to let a server promote, the server says only that it failed. So we ask again. */
static err *explain_lost_contest(const restore_run *run, err *e)
{
    claim left = {0};
    err *refusal = e && !err_is(e, ERR_CANCELLED) ? claim_load(run->result->directory, &left) : NULL;
    if (left.token && !refusal && !new_server_pauses(run->server))
        refusal = claim_ask(run->planned.source, &left);
    claim_free(&left);
    return err_is(refusal, ERR_CONFLICT) ? err_first(refusal, e) : err_first(e, refusal);
}

/* The last commit is needed only to judge the recovery, so the server does not wait for the search. */
static err *recover_and_find_last_commit(restore_run *run, const start_job *job, history *promoted)
{
    task_group search;
    pool *thread = pool_new(1, 0);
    group_begin(&search);
    if (!run->result->ending.searched_from)
        pool_submit(thread, &search, restore_find_last_commit, run);
    err *e = group_end(&search, start_and_recover(job, promoted));
    pool_free(thread);
    return e;
}

err *restore_start(restore_run *run)
{
    restore_result *result = run->result;
    start_job job = {&run->setup, run->planned.model.tree.segment_size, run->programs, &run->files.skipped};
    AUTO_HISTORY history promoted = {0};
    double started = clock_elapsed();
    TRY(explain_lost_contest(run, recover_and_find_last_commit(run, &job, &promoted)));
    TRY(corrections_forget(result->directory));
    result->replay_seconds = clock_elapsed() - started;
    result->port = postmaster_of(result->directory).port;
    result->state = new_server_is_standby(run->server) ? SERVER_FOLLOWING
                    : new_server_pauses(run->server)   ? SERVER_PAUSED
                                                       : SERVER_PROMOTED;
    if (result->state != SERVER_PROMOTED)
        return NULL;
    result->timeline = history_timeline(&promoted);
    reading_replayed(&run->planned.model, run->planned.plan.backup, &run->planned.plan.timeline->history,
                     VEC_LAST(&promoted)->begin);
    return start_undo_on_failure(&job, account_for_recovery(run, &promoted));
}
