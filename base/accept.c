#include "base/accept.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/task.h"

#define PAUSE_SECONDS 0.1
#define SECONDS_BETWEEN_WARNINGS 60

int accept_connection(int listener)
{
    static _Atomic double quiet_until;
    int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (connection >= 0 || errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)
        return connection;
    err *e = err_hint(err_errno("accept a connection"), "clients wait meanwhile; check `ulimit -n`");
    bool is_news = clock_elapsed() >= quiet_until;
    if (is_news)
        quiet_until = clock_elapsed() + SECONDS_BETWEEN_WARNINGS;
    log_and_free(is_news ? LOG_WARNING : LOG_DEBUG, e);
    err_free(cancel_sleep(PAUSE_SECONDS));
    return -1;
}
