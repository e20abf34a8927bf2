/*
 * A branch with a script opens in this order, so that no crash shows anybody the data from before the script:
 * the script succeeds behind the gate, its WAL is archived, the branch's record says from where on the branch
 * may be restored, the server shuts down cleanly, and only then is the gate lifted.
 */
#include "recovery/branch_server/make.h"

#include <string.h>

#include "backup/push/wal_wait.h"
#include "base/file.h"
#include "base/log.h"
#include "base/staged.h"
#include "base/text.h"
#include "postgres/control.h"
#include "postgres/halt.h"
#include "postgres/server.h"
#include "recovery/branch/writer.h"
#include "recovery/branch_server/gate.h"
#include "recovery/scratch/access.h"
#include "recovery/start/new_timeline.h"

#define STOP_SECONDS 30
#define POLL_SECONDS 0.02
#define LONGEST_QUOTE 1000
/* psql takes a transaction that is left open for a success, and rolls it back. This fails inside one. */
#define OUTSIDE_TRANSACTION "DISCARD ALL"

typedef struct {
    const new_server *server;
    archive *branch;
    gate gate;
    managed_server process;
    way_in way;
} opening;

/* A client could commit one later, and so bring in rows that the script never saw. */
static err *roll_back_prepared(const opening *o, session *s)
{
    AUTO_ROWS PGresult *databases = NULL;
    TRY(session_query(s, "SELECT DISTINCT database FROM pg_prepared_xacts", NULL, &databases));
    for (int i = 0; i < PQntuples(databases); i++) {
        session *rolling_back = NULL;
        TRY(way_in_connect(&o->way, PQgetvalue(databases, i, 0), &rolling_back));
        session_close(rolling_back);
    }
    return NULL;
}

static err *explain_failed_script(err *e, buf *output, const char *folder)
{
    if (!e || err_is(e, ERR_CANCELLED) || output->length == 0)
        return e;
    if (strstr(output->data, OUTSIDE_TRANSACTION))
        return err_first(err_new(ERR_SYSTEM, "it left a transaction open, which lacks its COMMIT"), e);
    /* The error comes last, after any notices, and names our copy of the script. */
    const char *quoted = text_trim(output->data);
    for (const char *at = quoted; (at = strstr(at, folder)); quoted = at)
        at += strlen(folder) + 1;
    return err_first(err_new(ERR_SYSTEM, "%.*s", LONGEST_QUOTE, quoted), e);
}

static err *run_psql(const opening *o)
{
    const branch_recipe *recipe = o->server->recipe;
    AUTO_FREE char *folder = path_join(o->gate.directory.path, "script");
    AUTO_FREE char *path = path_join(folder, recipe->script_name);
    AUTO_BUF buf output = {0};
    TRY(dir_create_all(folder));
    TRY(file_replace(path, recipe->script.data, recipe->script.length));
    log_info("running %s in database \"%s\"%s; no client can connect until it has succeeded",
             recipe->script_name, recipe->database ? recipe->database : o->way.any_database,
             recipe->database ? "" : " (-d names another)");
    const char *arguments[] = {"--no-psqlrc",
                               "--quiet",
                               "--set=ON_ERROR_STOP=1",
                               "--output=/dev/null",
                               "--file",
                               path,
                               "--command",
                               OUTSIDE_TRANSACTION,
                               NULL};
    return explain_failed_script(way_in_run(&o->way, "psql", recipe->database, arguments, &output), &output,
                                 folder);
}

/* The restore point comes after the script's last commit, and gives the switch something to end. */
static err *archive_result(const opening *o, session *s, lsn *opens_at)
{
    AUTO_FREE char *position = NULL;
    AUTO_HISTORY history timelines = {0};
    cluster_identity owner;
    TRY(session_value(s, "SELECT pg_create_restore_point('after-start')", NULL, &position));
    TRY(parse_lsn(position, opens_at));
    TRY(session_query(s, "SELECT pg_switch_wal()", NULL, NULL));
    TRY(new_timeline_history(o->process.data_directory, &timelines));
    TRY(archive_owner(o->branch, &owner));
    return wal_wait_for(&(wal_wait){.archive = o->branch,
                                    .server = s,
                                    .data_directory = o->process.data_directory,
                                    .history = &timelines,
                                    .segment_size = owner.segment_size,
                                    .timeout = o->server->wal_timeout},
                        VEC_LAST(&timelines)->begin, *opens_at);
}

static err *record_success(const opening *o, lsn opens_at)
{
    store *main = archive_store(archive_main(o->branch));
    branch_record record;
    err *e = branch_record_get(main, archive_branch_name(o->branch), &record);
    if (!e && !branch_owns_directory(archive_main(o->branch), &record, o->process.data_directory))
        e = err_new(ERR_CONFLICT, "the branch has been made anew meanwhile");
    record.opens_at = opens_at;
    if (!e)
        e = branch_record_replace(main, &record);
    branch_record_free(&record);
    return e;
}

/* Our session is closed while the script runs, since it would keep a database from being dropped. */
static err *prepare_for_script(opening *o)
{
    session *s = NULL;
    TRY(way_in_find(o->process.data_directory, &o->server->connection, o->server->programs, &o->way));
    o->process.programs = o->way.programs;
    TRY(way_in_connect(&o->way, o->server->recipe->database, &s));
    err *e = roll_back_prepared(o, s);
    session_close(s);
    return e;
}

static err *run_script(opening *o)
{
    session *s = NULL;
    lsn opens_at = 0;
    TRY(prepare_for_script(o));
    TRY(err_wrap(run_psql(o), "the --after-start script failed"));
    TRY(way_in_connect(&o->way, NULL, &s));
    err *e = archive_result(o, s, &opens_at);
    session_close(s);
    TRY(e);
    TRY(record_success(o, opens_at));
    TRY(server_stop(&o->process));
    return gate_lift(o->process.data_directory);
}

static err *stop(void *process)
{
    return ((managed_server *)process)->programs ? server_stop(process) : NULL;
}

static err *halt(void *process)
{
    return server_halt(((managed_server *)process)->data_directory);
}

static err *await_clients(const char *data_directory)
{
    while (!postmaster_of(data_directory).ready)
        TRY(server_is_running(data_directory) ? cancel_sleep(POLL_SECONDS)
                                              : err_new(ERR_SYSTEM, "the server stopped"));
    return NULL;
}

static err *open_to_clients(opening *o, restore_result *result)
{
    const char *name = o->server->new_branch;
    err *e = run_script(o);
    if (e) {
        /* After a clean shutdown, `discard` has no unarchived WAL to complain of. */
        log_and_free(LOG_DEBUG, run_shielded(STOP_SECONDS, stop, &o->process));
        log_and_free(LOG_WARNING, run_shielded(STOP_SECONDS, halt, &o->process));
        log_info(
            "the server is stopped and stays closed; to try again: wal-c branch reset %s --after-start FILE "
            "--confirm",
            name);
        return err_wrap(e, "branch %s", name);
    }
    e = server_start(&o->process, NULL);
    if (!e)
        e = server_explain(&o->process, await_clients(result->directory));
    if (!e)
        result->port = postmaster_of(result->directory).port;
    return err_wrap(e, "the script of branch %s has succeeded, but its server did not start again", name);
}

static err *make_behind_gate(opening *o, archive *parent, const restore_request *request,
                             plan_announcer announce, restore_result *out)
{
    restore_request gated = *request;
    TRY(gate_make(&o->gate));
    gated.server.gate = &o->gate.settings;
    way_in_forget_variables();
    TRY(restore(parent, &gated, announce, out));
    AUTO_FREE char *log_path = server_log_path(out->directory);
    o->process = (managed_server){NULL, out->directory, log_path, request->server.hidden_variables};
    return open_to_clients(o, out);
}

/* Repeating the command is the first thing that one tries after its script has failed. */
static err *refuse_own_directory(archive *main, const new_server *server)
{
    branch_record record = {0};
    bool is_own = !server->recipe->resets && server->place.directory &&
                  dir_has(server->place.directory, CONTROL_PATH) &&
                  err_succeeded(branch_record_get(archive_store(main), server->new_branch, &record)) &&
                  record.has_script && branch_owns_directory(main, &record, server->place.directory);
    branch_record_free(&record);
    if (!is_own)
        return NULL;
    return err_hint(err_new(ERR_CONFLICT, "branch %s exists already, in \"%s\"", server->new_branch,
                            server->place.directory),
                    "`wal-c branch reset %s --after-start FILE --confirm` throws it away and makes it again",
                    server->new_branch);
}

err *branch_server_make(archive *parent, const restore_request *request, plan_announcer announce,
                        restore_result *out)
{
    const new_server *server = &request->server;
    if (!server->recipe->script_name || request->dry_run)
        return restore(parent, request, announce, out);
    *out = (restore_result){0};
    TRY(restore_request_check(request));
    TRY(refuse_own_directory(archive_main(parent), server));
    opening o = {server, archive_open_branch(archive_main(parent), server->new_branch)};
    err *e = make_behind_gate(&o, parent, request, announce, out);
    gate_free(&o.gate);
    way_in_free(&o.way);
    archive_close(o.branch);
    return e;
}
