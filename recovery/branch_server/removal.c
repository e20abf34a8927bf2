#include "recovery/branch_server/removal.h"

#include "base/log.h"
#include "postgres/postmaster.h"
#include "recovery/discard/discard.h"

static err *try_discarding(discard_request request)
{
    discard_result result;
    err *e = discard(&request, &result);
    discard_result_free(&result);
    return e;
}

err *branch_server_check_removable(const char *data_directory)
{
    return try_discarding((discard_request){data_directory, .dry_run = true, .give_up_wal = true});
}

/* After a clean shutdown no upload is under way, which could land once the branch's objects are deleted. */
err *branch_server_remove(const char *data_directory)
{
    log_info("removing the branch's server in \"%s\"", data_directory);
    if (server_is_running(data_directory)) {
        err *e = try_discarding((discard_request){data_directory});
        if (!err_is(e, ERR_CONFLICT))
            return e;
        log_and_free(LOG_DEBUG, e);
    }
    return try_discarding((discard_request){data_directory, .give_up_wal = true});
}
