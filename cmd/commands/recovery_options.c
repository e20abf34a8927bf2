#include "cmd/commands/recovery_options.h"

#include <string.h>

#include "base/text.h"
#include "base/when.h"
#include "cmd/report/recovery_report.h"
#include "cmd/settings/fill_settings.h"
#include "cmd/settings/saved_settings.h"
#include "postgres/wal_record.h"

err *parse_xid(const char *text, uint32_t *xid)
{
    uint64_t full = 0;
    TRY(parse_number(text, &full));
    /* txid_current() and pg_current_xact_id() put an epoch in front. */
    *xid = (uint32_t)full;
    return *xid >= 3 ? NULL : err_new(ERR_INVALID, "%s is not the id of a transaction", text);
}

static err *parse_target(const recovery_arguments *given, recovery_target *target)
{
    if (!!given->time + !!given->position + !!given->xid + !!given->name + given->consistent > 1)
        return err_new(
            ERR_INVALID,
            "only one of --to-time, --to-lsn, --to-xid, --to-name and --to-consistent can be given");
    target->kind = given->time         ? TARGET_TIME
                   : given->position   ? TARGET_LSN
                   : given->xid        ? TARGET_XID
                   : given->name       ? TARGET_NAME
                   : given->consistent ? TARGET_CONSISTENT
                                       : TARGET_NONE;
    target->name = given->name;
    if (given->name && strlen(given->name) >= RESTORE_POINT_NAME_SIZE)
        return err_new(ERR_INVALID, "--to-name: a restore point's name has at most %d bytes",
                       RESTORE_POINT_NAME_SIZE - 1);
    if (given->time)
        return err_wrap(parse_when(given->time, clock_now(), &target->time), "--to-time");
    /* Copied from psql, they come with spaces. */
    AUTO_FREE char *copy = str_copy(given->position ? given->position : given->xid);
    if (given->position)
        return err_wrap(parse_lsn(text_trim(copy), &target->position), "--to-lsn");
    return given->xid ? err_wrap(parse_xid(text_trim(copy), &target->xid), "--to-xid") : NULL;
}

static const char *contradiction(const recovery_arguments *given)
{
    const new_server *server = &given->request.server;
    bool targeted = given->request.goal.target.kind != TARGET_NONE,
         partial = server->only_databases.count > 0;
    if (server->replaces_primary && (given->as_copy || given->standby || partial))
        return "--replace-primary makes the cluster's primary, so it excludes --as-copy, --standby and "
               "--only-database";
    if (server->replaces_primary && targeted && !given->take_over)
        return "a restore to a target makes a copy; to make it the cluster, --replace-primary needs "
               "--take-over";
    if (given->take_over && given->as_copy)
        return "--take-over and --as-copy exclude each other";
    if (given->standby && (targeted || given->take_over))
        return "a standby follows the archive, so it takes neither a target nor --take-over";
    if (partial && (given->take_over || given->standby))
        return "a server that lacks some databases can be neither the cluster nor its standby";
    if ((server->upstream.primary || server->upstream.slot) && !given->standby)
        return "--primary and --slot need --standby";
    if (server->upstream.follows_tail && !given->standby)
        return "--follow-tail needs --standby; any other restore uses the tails by itself";
    if (server->upstream.slot && !server->upstream.primary)
        return "--slot needs --primary";
    if (given->thin && !new_server_is_offshoot(server))
        return "--thin is for a copy or a branch, so add --as-copy or a target; for the cluster, use "
               "--instant";
    if (given->pause && !targeted)
        return "--pause needs a target, such as --to-time";
    return NULL;
}

/* A server that would lack some of the cluster's commits or databases is a copy, unless it is told otherwise.
 */
static void describe_server(const invocation *call, recovery_arguments *given)
{
    new_server *server = &given->request.server;
    bool lacks_some = given->request.goal.target.kind != TARGET_NONE || server->only_databases.count > 0 ||
                      call->settings.values.as_of;
    server->role = server->new_branch                                    ? ROLE_BRANCH
                   : (given->as_copy || lacks_some) && !given->take_over ? ROLE_COPY
                                                                         : role_of_writer(call->archive);
    server->then = given->standby ? THEN_FOLLOW : given->pause ? THEN_PAUSE : THEN_PROMOTE;
    server->data = given->thin ? DATA_THIN : given->instant ? DATA_INSTANT : DATA_FIRST;
    if (given->start || (new_server_starts_unfinished(server) && !call->refuses_start))
        server->start = START_NOW;
    server->takes_over = given->take_over;
    server->connection = call->settings.values.connection;
    server->wal_timeout = call->settings.values.wal_timeout;
}

err *give_saved_settings(invocation *call, new_server *server, buf *saved, strings *hidden_variables)
{
    saved_for use = new_server_is_copy(server)       ? SAVED_FOR_COPY
                    : new_server_is_patronis(server) ? SAVED_FOR_PATRONI
                                                     : SAVED_FOR_SERVER;
    server->saved_settings = saved;
    server->hidden_variables = hidden_variables;
    return saved_settings_for_server(&call->settings, call->archive, use, server->place.directory, saved,
                                     hidden_variables);
}

err *with_recovery_request(invocation *call, err *(*use)(invocation *call, restore_request *request))
{
    recovery_arguments *given = call->arguments;
    restore_request *request = &given->request;
    AUTO_BUF buf saved = {0}, for_filler = {0};
    AUTO_STRINGS strings variables = {0};
    TRY(parse_target(given, &request->goal.target));
    if (call->settings.values.as_of &&
        (given->take_over || request->server.replaces_primary || given->standby))
        return err_hint(
            err_new(ERR_INVALID, "with --as-of, a restore makes a copy, which neither archives nor follows"),
            "put the archive back with `wal-c undelete --as-of TIME`, and then restore without --as-of");
    if (given->thin && given->instant)
        return err_new(
            ERR_INVALID,
            "--instant fetches all the data and --thin only what is read, so they exclude each other");
    describe_server(call, given);
    if (request->server.new_branch)
        settings_replace(&call->settings, "branch", request->server.new_branch);
    TRY(give_saved_settings(call, &request->server, &saved, &variables));
    buf_append(&for_filler, saved.data, saved.length);
    TRY(fill_settings_add_flags(&call->settings, SETTINGS_ENGINE, &for_filler, &(bool){false}));
    request->server.fill_settings = &for_filler;
    return use(call, request);
}

static err *restore_and_report(invocation *call, restore_request *request)
{
    const char *problem = contradiction(call->arguments);
    if (problem)
        return err_wrap(err_new(ERR_INVALID, "%s", problem), "restore into \"%s\"",
                        request->server.place.directory);
    restore_result result;
    err *e = restore(call->archive, request, announce_plan, &result);
    if (!e)
        report_recovery(call, request, &result);
    restore_result_free(&result);
    return e;
}

err *run_recovery(invocation *call)
{
    return with_recovery_request(call, restore_and_report);
}
