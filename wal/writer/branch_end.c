#include "wal/writer/branch_end.h"

#include <signal.h>

#include "base/log.h"
#include "postgres/postmaster.h"

err *branch_end_stop_server(archive *a, const char *data_directory, bool *has_ended)
{
    *has_ended = false;
    if (!archive_parent(a) || !branch_is_past_its_time(archive_branch(a)))
        return NULL;
    branch_record now;
    err *e = branch_record_get(archive_store(archive_main(a)), archive_branch_name(a), &now);
    *has_ended = e ? err_is(e, ERR_NOT_FOUND) : now.created != archive_branch(a)->created;
    branch_record_free(&now);
    pid_t pid = *has_ended ? postmaster_pid_here(data_directory) : 0;
    if (pid) {
        log_warning("stopping the server, since branch %s has expired", archive_branch_name(a));
        /* A clean shutdown would send a last segment, which nobody would ever delete. */
        kill(pid, SIGQUIT);
    }
    return err_ignore(ERR_NOT_FOUND, e);
}
