#include "recovery/plan/request.h"

#include <unistd.h>

#include "postgres/replication.h"

err *restore_request_check(const restore_request *request)
{
    const new_server *server = &request->server;
    const recovery_target *target = &request->goal.target;
    if (target->before && (target->kind == TARGET_NONE || target->kind == TARGET_CONSISTENT))
        return err_new(ERR_INVALID, "--before needs --to-time, --to-lsn, --to-xid or --to-name");
    AUTO_CONF_SETTINGS conf_settings changes = {0};
    TRY(config_changes_parse(&server->changes, new_server_is_standby(server), &changes));
    if (server->upstream.slot)
        TRY(replication_check_slot_name(server->upstream.slot));
    if (server->new_branch)
        TRY(branch_check_name(server->new_branch));
    if (geteuid() == 0 && !request->dry_run)
        return err_hint(err_new(ERR_INVALID, "PostgreSQL does not run as root, or on files that root owns"),
                        "run this as the server's user: sudo -u postgres wal-c ...");
    return NULL;
}
