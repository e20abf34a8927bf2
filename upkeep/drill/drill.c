/*
 * A drill runs unattended, often on production's host, so its server must be unable to reach anything or be
 * reached: it has a private socket, no network address and no background workers. Its result is recorded
 * for `status` only if it says something about the archive, which an interrupt or a mistaken option does not.
 */
#include "upkeep/drill/drill.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/process.h"
#include "base/staged.h"
#include "postgres/conf_values.h"
#include "postgres/server.h"
#include "upkeep/drill/examine.h"
#include "upkeep/drill/scratch.h"

#define ACCESS_RULE "local all all trust\n"

typedef struct {
    archive *archive;
    const drill_request *request;
    drill_record *record;
    host_findings *findings;
    drill_scratch scratch;
    bool names_target; /* the user has named a target, a backup or a timeline */
} drill;

static err *pick_target(const archive_status *status, recovery_goal *goal)
{
    uint64_t total = 0;
    VEC_EACH (window, &status->windows)
        total += window->last_position - window->first->finish + 1;
    uint64_t drawn = total ? random64() % total : 0;
    VEC_EACH (window, &status->windows) {
        uint64_t length = window->last_position - window->first->finish + 1;
        if (drawn < length) {
            goal->target =
                (recovery_target){TARGET_LSN, .position = window->first->finish + drawn, .before = true};
            goal->timeline = window->timeline->id;
            return NULL;
        }
        drawn -= length;
    }
    return err_hint(err_new(ERR_NOT_FOUND, "nothing can be recovered"),
                    "take a backup with `wal-c backup-push`");
}

static err *survey(const drill *d)
{
    AUTO_STATUS archive_status status = {0};
    archive_health health;
    TRY(health_load(d->archive, &d->request->production, &status, &health));
    if (!isinf(health.lag_seconds))
        d->record->seconds_at_risk = health.lag_seconds;
    return d->request->random_target ? pick_target(&status, &d->request->restore->goal) : NULL;
}

/* What fails here says nothing about the archive, and so is not recorded. */
static err *prepare(drill *d)
{
    cluster_identity owner;
    TRY(restore_request_check(d->request->restore));
    TRY(archive_owner(d->archive, &owner));
    return drill_scratch_open(d->request->scratch, &d->scratch);
}

/* The PG* variables describe production. They would lead us there, or demand what the copy lacks. */
static void forget_connection_variables(void)
{
    AUTO_STRINGS strings names = {0};
    for (char **assignment = environ; *assignment; assignment++)
        strings_add(&names, str_copy_n(*assignment, strcspn(*assignment, "=")));
    VEC_EACH (name, &names)
        if (session_reads_variable(*name))
            unsetenv(*name);
}

static err *restore_isolated(const drill *d, plan_announcer announce, restore_result *result)
{
    AUTO_FREE char *rules = path_join(d->scratch.path, "hba.conf");
    AUTO_FREE char *sockets = conf_join_list(&(strings){.items = (char *[]){d->scratch.path}, .count = 1});
    AUTO_FREE char *tablespaces = path_join(d->scratch.path, "tablespaces");
    /* With no workers, extensions stay loaded and their schedulers cannot run. */
    const forced_setting isolation[] = {{"listen_addresses", ""},
                                        {"unix_socket_directories", sockets},
                                        {"unix_socket_group", ""},
                                        {"hba_file", rules},
                                        {"ssl", "off"},
                                        {"max_worker_processes", "0"},
                                        {"autovacuum", "off"},
                                        {"logging_collector", "off"},
                                        {"log_destination", "stderr"},
                                        /* Triggers can reach out, and Citus sends DDL to its workers. */
                                        {"session_replication_role", "replica"},
                                        {"citus.enable_ddl_propagation", "off"},
                                        /* These would hide damage, or the reason for a failure. */
                                        {"ignore_checksum_failure", "off"},
                                        {"ignore_invalid_pages", "off"},
                                        {"zero_damaged_pages", "off"},
                                        {"lc_messages", "C"},
                                        {0}};
    TRY(file_replace(rules, ACCESS_RULE, sizeof ACCESS_RULE - 1));
    restore_request request = *d->request->restore;
    request.server.place.directory = d->scratch.data;
    request.server.place.tablespace_parent = tablespaces;
    request.server.role = ROLE_COPY;
    request.server.start = START_THROWAWAY;
    request.server.forced = isolation;
    return restore(d->archive, &request, announce, result);
}

static err *examine(const drill *d, int server_version)
{
    const new_server *server = &d->request->restore->server;
    const connection_config *given = &server->connection;
    bool is_string = session_is_connection_string(given->database);
    AUTO_FREE char *database =
        is_string ? session_string_value(given->database, "dbname") : str_copy(given->database);
    AUTO_FREE char *user =
        is_string && !given->user ? session_string_value(given->database, "user") : str_copy(given->user);
    AUTO_FREE char *programs = NULL;
    double started = clock_elapsed();
    TRY(server_find_programs(server_version / 10000, server->programs, &programs));
    err *e = examine_server(&(drill_checks){d->scratch.data, programs, user, database, d->request->checks,
                                            archive_engine(d->archive)->size.jobs});
    d->record->check_seconds = clock_elapsed() - started;
    return e;
}

static err *rehearse(drill *d, plan_announcer announce)
{
    TRY(survey(d));
    d->record->target = target_describe(&d->request->restore->goal.target);
    forget_connection_variables();
    restore_result result = {0};
    err *e = restore_isolated(d, announce, &result);
    d->record->backup = str_copy(result.backup.name);
    host_findings_move(&result.real_findings, d->findings);
    if (!e || d->findings->count > 0)
        d->record->configuration = json_host_findings(d->findings);
    if (!e) {
        d->record->download_seconds = result.download_seconds;
        d->record->replay_seconds = result.replay_seconds;
        e = examine(d, result.backup.server_version);
    }
    restore_result_free(&result);
    return e;
}

static err *rehearse_and_clean_up(drill *d, plan_announcer announce)
{
    err *e = rehearse(d, announce);
    err *left = drill_scratch_close(&d->scratch);
    if (!e)
        return left;
    log_and_free(LOG_WARNING, left);
    return e;
}

err *drill_run(archive *a, const drill_request *request, plan_announcer announce, drill_record *out,
               host_findings *findings)
{
    const recovery_goal *wanted = &request->restore->goal;
    drill d = {a, request, out, findings,
               .names_target = wanted->target.kind != TARGET_NONE || wanted->backup || wanted->timeline};
    *out = (drill_record){.host = process_host_name(), .seconds_at_risk = -1, -1, -1, -1};
    err *e = prepare(&d);
    bool has_begun = !e;
    if (has_begun)
        e = rehearse_and_clean_up(&d, announce);
    out->finished = clock_now();
    out->failure = e ? str_copy(err_message(e)) : NULL;
    bool target_was_refused = d.names_target && !out->backup && err_is(e, ERR_INVALID);
    if (has_begun && !err_is(e, ERR_CANCELLED) && !target_was_refused)
        log_and_free(LOG_WARNING, err_wrap(drill_record_put(a, out), "store the result"));
    return err_wrap(e, "drill");
}
