#include "cmd/commands/recovery_options.h"

#include <string.h>

#include "base/text.h"
#include "base/when.h"
#include "cmd/cli/saved_settings.h"
#include "cmd/commands/recovery_report.h"
#include "postgres/wal_record.h"

static err *parse_xid(const char *text, uint32_t *xid)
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

err *with_recovery_request(invocation *call, err *(*use)(invocation *call, restore_request *request))
{
    recovery_arguments *given = call->arguments;
    restore_request *request = &given->request;
    TRY(parse_target(given, &request->target));

    AUTO_BUF buf saved = {0};
    AUTO_STRINGS strings variables = {0};
    if (request->new_branch)
        settings_replace(&call->settings, "branch", request->new_branch);
    saved_for server = restore_makes_copy(request) ? SAVED_FOR_COPY
                       : request->for_patroni      ? SAVED_FOR_PATRONI
                                                   : SAVED_FOR_SERVER;
    TRY(saved_settings_for_server(call, server, request->destination.directory, &saved, &variables));
    request->saved_settings = &saved;
    request->hidden_variables = &variables;
    request->connection = call->settings.values.connection;
    request->wal_timeout = call->settings.values.wal_timeout;
    return use(call, request);
}

static err *restore_and_report(invocation *call, restore_request *request)
{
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
