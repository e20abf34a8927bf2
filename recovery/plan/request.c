#include "recovery/plan/request.h"

#include <unistd.h>

#include "postgres/replication.h"

static const char *contradiction(const restore_request *request)
{
    bool targeted = request->target.kind != TARGET_NONE, partial = request->only_databases.count > 0;
    if (request->replace_primary && (request->as_copy || request->standby || partial))
        return "--replace-primary makes the cluster's primary, so it excludes --as-copy, --standby and "
               "--only-database";
    if (request->replace_primary && targeted && !request->take_over)
        return "a restore to a target makes a copy; to make it the cluster, --replace-primary needs "
               "--take-over";
    if (request->take_over && request->as_copy)
        return "--take-over and --as-copy exclude each other";
    if (request->standby && (targeted || request->take_over))
        return "a standby follows the archive, so it takes neither a target nor --take-over";
    if (partial && (request->take_over || request->standby))
        return "a server that lacks some databases can be neither the cluster nor its standby";
    if ((request->primary || request->slot) && !request->standby)
        return "--primary and --slot need --standby";
    if (request->follow_tail && !request->standby)
        return "--follow-tail needs --standby; any other restore uses the tails by itself";
    if (request->slot && !request->primary)
        return "--slot needs --primary";
    if (request->pause && !targeted)
        return "--pause needs a target, such as --to-time";
    if (request->target.before && (!targeted || request->target.kind == TARGET_CONSISTENT))
        return "--before needs --to-time, --to-lsn, --to-xid or --to-name";
    return NULL;
}

err *restore_request_check(const restore_request *request)
{
    const char *problem = contradiction(request);
    if (problem)
        return err_new(ERR_INVALID, "%s", problem);
    AUTO_CONF_SETTINGS conf_settings changes = {0};
    TRY(config_changes_parse(&request->changes, request->standby, &changes));
    if (request->slot)
        TRY(replication_check_slot_name(request->slot));
    if (request->new_branch)
        TRY(branch_check_name(request->new_branch));
    if (geteuid() == 0 && !request->dry_run)
        return err_hint(err_new(ERR_INVALID, "PostgreSQL does not run as root, or on files that root owns"),
                        "run this as the server's user: sudo -u postgres wal-c ...");
    return NULL;
}

bool restore_makes_copy(const restore_request *request)
{
    if (request->take_over || request->new_branch)
        return false;
    return request->as_copy || request->target.kind != TARGET_NONE || request->only_databases.count > 0;
}

bool restore_contends(const restore_request *request)
{
    return !restore_makes_copy(request) && !request->standby && !request->new_branch;
}
