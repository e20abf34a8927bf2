#include "base/service.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"

#define LONGEST_PERIOD 30.0
#define BEATS_PER_TIMEOUT 3

static err *send_state(const char *path, const char *state)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(path);
    if ((*path != '/' && *path != '@') || length >= sizeof address.sun_path)
        return err_new(ERR_INVALID, "\"%s\" is not the name of a socket", path);
    memcpy(address.sun_path, path, length);
    if (*path == '@')
        address.sun_path[0] = '\0';
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || sendto(fd, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&address,
                         (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length)) < 0)
        return err_errno("send %s to \"%s\"", state, path);
    return NULL;
}

static void notify(const char *state)
{
    const char *path = getenv("NOTIFY_SOCKET");
    if (path && *path)
        log_and_free(LOG_WARNING, err_wrap(send_state(path, state), "NOTIFY_SOCKET"));
}

void service_ready(void)
{
    notify("READY=1");
}

static double watchdog_period(void)
{
    const char *text = getenv("WATCHDOG_USEC");
    double timeout = text ? strtod(text, NULL) / MICROS_PER_SECOND : 0;
    return timeout > 0 ? MIN(timeout / BEATS_PER_TIMEOUT, LONGEST_PERIOD) : LONGEST_PERIOD;
}

void service_alive(void)
{
    static double due;
    if (clock_elapsed() < due)
        return;
    due = clock_elapsed() + watchdog_period();
    notify("WATCHDOG=1");
}

void service_stopping(void)
{
    notify("STOPPING=1");
}
