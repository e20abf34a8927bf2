#include "postgres/halt.h"

#include <errno.h>
#include <signal.h>

#include "base/task.h"
#include "postgres/postmaster.h"

err *server_halt(const char *data_directory)
{
    pid_t pid = postmaster_pid_here(data_directory);
    if (pid && kill(pid, SIGQUIT) != 0 && errno != ESRCH)
        return err_errno("stop the server, which is process %d", (int)pid);
    while (pid && postmaster_pid_here(data_directory) == pid)
        TRY(cancel_sleep(0.02));
    return server_require_stopped(data_directory);
}
