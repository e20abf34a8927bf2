#include "client/ask.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

static char *put_length(char *at, size_t length)
{
    *at++ = (char)(length >> 8);
    *at++ = (char)length;
    return at;
}

static char *put_argument(char *at, const char *text)
{
    return mempcpy(put_length(at, strlen(text)), text, strlen(text));
}

static bool send_request(int fd, const arguments *given)
{
    static char request[DAEMON_LARGEST_REQUEST];
    char *at = request + DAEMON_HEAD_SIZE;
    errno = ENAMETOOLONG;
    if (strlen(given->name) + (given->pushes ? 0 : strlen(given->destination)) > sizeof request / 2)
        return false;
    if (given->pushes) {
        at = mempcpy(at, given->name, strlen(given->name));
    } else {
        *at++ = 2;
        at = put_argument(put_argument(at, given->name), given->destination);
    }
    request[0] = given->pushes ? DAEMON_PUSH : DAEMON_FETCH;
    put_length(request + 1, (size_t)(at - request));
    return send(fd, request, (size_t)(at - request), MSG_NOSIGNAL) == at - request;
}

static bool set_timeout(int fd, int kind, double seconds)
{
    /* Zero would mean for ever. */
    long long micros = (long long)(seconds * 1e6) + 1;
    struct timeval limit = {micros / 1000000, micros % 1000000};
    return setsockopt(fd, SOL_SOCKET, kind, &limit, sizeof limit) == 0;
}

/* Anyone could listen on a path in /tmp, and say that WAL is stored. */
static bool is_trusted(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
        return false;
    errno = EPERM;
    return peer.uid == geteuid() || peer.uid == 0 || geteuid() == 0;
}

static bool open_connection(int fd, const arguments *given)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    errno = ENAMETOOLONG;
    if (strlen(given->socket) >= sizeof address.sun_path)
        return false;
    memcpy(address.sun_path, given->socket, strlen(given->socket));
    return set_timeout(fd, SO_SNDTIMEO, given->connection_timeout) &&
           set_timeout(fd, SO_RCVTIMEO, given->timeout) &&
           connect(fd, (struct sockaddr *)&address, sizeof address) == 0 && is_trusted(fd);
}

static bool receive_answer(int fd, const arguments *given, daemon_answer *out)
{
    char answer = 0;
    ssize_t got;
    do
        got = recv(fd, &answer, 1, 0);
    while (got < 0 && errno == EINTR);
    if (got < 0)
        return false;
    errno = got == 0 ? ECONNRESET : EPROTO;
    if (answer != DAEMON_DONE && answer != DAEMON_FAILED && (answer != DAEMON_ABSENT || given->pushes))
        return false;
    out->answer = answer;
    if (answer == DAEMON_FAILED && recv(fd, out->reason, sizeof out->reason - 1, MSG_DONTWAIT) <= 0)
        snprintf(out->reason, sizeof out->reason, "the daemon failed; its log says why");
    return true;
}

void ask_daemon(const arguments *given, daemon_answer *out)
{
    *out = (daemon_answer){0};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || !open_connection(fd, given) || !send_request(fd, given) || !receive_answer(fd, given, out))
        snprintf(out->reason, sizeof out->reason, "%s", strerror(errno == EAGAIN ? ETIMEDOUT : errno));
    if (fd >= 0)
        close(fd);
}
