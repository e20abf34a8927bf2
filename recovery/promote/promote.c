#include "recovery/promote/promote.h"

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "postgres/local_server.h"
#include "postgres/postmaster.h"
#include "recovery/branch/writer.h"
#include "recovery/promote/contest.h"
#include "recovery/start/new_timeline.h"
#include "storage/crypto/key_ids.h"

#define POLL_SECONDS 0.05

static err *check_state(promotion *p, bool *is_standby)
{
    AUTO_FREE char *mode = NULL;
    bool in_recovery = false, paused = false;
    TRY(session_in_recovery(p->server, &in_recovery));
    if (!in_recovery)
        return err_new(ERR_INVALID, "it is a primary already");
    TRY(session_required_setting(p->server, "archive_mode", &mode));
    p->result->archives = !text_equal(mode, "off");
    TRY(session_is_true(p->server, "SELECT pg_is_wal_replay_paused()", &paused));
    *is_standby = dir_has(p->request->data_directory, "standby.signal");
    if (*is_standby && paused && !p->request->force)
        return err_hint(err_new(ERR_INVALID, "its replay is paused"),
                        "the server's log says why; SELECT pg_wal_replay_resume() goes on, and " FORCE_HINT);
    return paused || *is_standby
               ? NULL
               : err_hint(err_new(ERR_INVALID, "it is still recovering towards its target"), "wait for it");
}

/* The server's own timestamp leaves out a commit that was the recovery's target, and has no LSN. */
static err *review_archive(promotion *p, const history *promoted)
{
    promote_result *result = p->result;
    lineage_free(&p->model);
    TRY(lineage_load(p->archive, TIMELINES_WITH_WAL, &p->model));
    /* Unless it archives, the new timeline's number may be that of another server's. */
    history known = {.items = promoted->items, .count = promoted->count - !result->archives};
    const backup_info *backup = lineage_newest_backup(&p->model, promoted, result->fork);
    if (result->archives &&
        (!backup || timeline_reach(&p->model.tree, &known, backup->start).end < result->fork))
        log_warning("no backup has unbroken WAL up to the new timeline, so the archive cannot restore this "
                    "server: run `wal-c backup-push` now");
    wal_ending ending;
    err *e = replay_ending(&(wal_path){p->archive, &p->model.tree, &known}, result->fork, &ending);
    if (e)
        return err_ignore_if(key_failure_is_for_public_key(e), e);
    if (ending.last_commit) {
        result->last_commit = ending.commit_time;
        result->last_commit_lsn = ending.last_commit;
    }
    return NULL;
}

/* The directory says which server is meant. PGHOST and PGPORT usually name the one that it is to replace. */
static err *connect_to_server(promotion *p)
{
    const char *directory = p->request->data_directory;
    postmaster running = postmaster_of(directory);
    connection_config config = p->request->connection;
    if (!session_is_connection_string(config.database)) {
        config.host = config.host ? config.host : running.host;
        config.port = config.port ? config.port : running.port.text;
    }
    TRY(control_read(directory, &p->cluster, NULL));
    return local_server_connect(directory, &p->cluster, &config, &p->server);
}

static err *promote_server(promotion *p)
{
    const char *directory = p->request->data_directory;
    AUTO_FREE char *last_commit = NULL;
    TRY(session_query(p->server, "SELECT pg_promote(false)", NULL, NULL));
    for (bool in_recovery = true; in_recovery;) {
        TRY(cancel_sleep(POLL_SECONDS));
        TRY(err_hint(session_in_recovery(p->server, &in_recovery),
                     "the server's log says why it did not promote"));
    }
    TRY(session_value(p->server,
                      "SELECT (extract(epoch FROM pg_last_xact_replay_timestamp()) * 1000000)::bigint", NULL,
                      &last_commit));
    AUTO_HISTORY history promoted = {0};
    TRY(new_timeline_history(directory, &promoted));
    p->result->timeline = history_timeline(&promoted);
    p->result->fork = VEC_LAST(&promoted)->begin;
    p->result->last_commit = last_commit ? strtoll(last_commit, NULL, 10) : 0;
    if (p->result->archives) {
        TRY(session_query(p->server, "SELECT pg_switch_wal()", NULL, NULL));
        TRY(new_timeline_secure(p->archive, p->server, directory, &promoted, p->request->wal_timeout));
        TRY(branch_note_writer(p->archive, directory));
    }
    /* A forced copy must not wait for a store that may be down. */
    if (p->result->archives || !p->request->force)
        log_and_free(LOG_WARNING, err_wrap(review_archive(p, &promoted), "find the last commit"));
    return NULL;
}

static err *run_promotion(promotion *p)
{
    bool is_standby = false;
    TRY(connect_to_server(p));
    TRY(check_state(p, &is_standby));
    TRY(apply_delay_read(p->server, &p->delay));
    return contest_and_promote(p, is_standby, promote_server);
}

err *promote(archive *a, const promote_request *request, promote_result *out)
{
    promotion p = {.archive = a, .request = request, .result = out};
    *out = (promote_result){0};
    err *e = run_promotion(&p);
    apply_delay_end(p.server, &p.delay);
    lineage_free(&p.model);
    session_close(p.server);
    archive_close(p.united);
    return err_wrap(e, "promote \"%s\"", request->data_directory);
}
