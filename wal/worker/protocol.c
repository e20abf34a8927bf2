#include "wal/worker/protocol.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/file.h"
#include "base/private_directory.h"

err *worker_private_directory(const worker_config *config, char **path)
{
    return private_directory(config->runtime_directory, path);
}

err *worker_socket_path(const worker_config *config, const char *wal_directory, char **path)
{
    AUTO_FREE char *directory = NULL;
    TRY(worker_private_directory(config, &directory));
    uint64_t settings = 0;
    TRY(worker_identity(config, &settings));
    struct stat program = {0};
    if (stat("/proc/self/exe", &program) != 0)
        return err_errno("identify this program");
    AUTO_FREE char *identity =
        str_format("%ju %ju %jd %s", (uintmax_t)program.st_dev, (uintmax_t)program.st_ino,
                   (intmax_t)program.st_mtime, wal_directory ? wal_directory : "");
    *path = str_format("%s/%016" PRIx64 ".sock", directory, hash64(identity, strlen(identity), settings));
    return NULL;
}

static err *open_socket(const char *path, int type, struct sockaddr_un *address, int *fd)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address->sun_path)
        return err_new(ERR_INVALID, "\"%s\" is too long for a socket", path);
    memcpy(address->sun_path, path, strlen(path));
    /* Non-blocking, so that a frozen worker's full backlog cannot hold a hook. */
    *fd = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return *fd < 0 ? err_errno("create a socket") : NULL;
}

err *worker_listen(const char *path, int type, worker_listener *out)
{
    /* Renamed into place, so that the path never names a socket that is not listening yet. */
    AUTO_FREE char *temporary = str_format("%s.%d", path, (int)getpid());
    struct sockaddr_un address;
    struct stat status;
    *out = (worker_listener){.fd = -1};
    TRY(open_socket(temporary, type, &address, &out->fd));
    unlink(temporary);
    if (bind(out->fd, (struct sockaddr *)&address, sizeof address) != 0 || chmod(temporary, 0600) != 0 ||
        listen(out->fd, 64) != 0 || stat(temporary, &status) != 0 || rename(temporary, path) != 0) {
        err *e = err_errno("listen on \"%s\"", path);
        unlink(temporary);
        file_close(&out->fd);
        return e;
    }
    out->path = str_copy(path);
    out->inode = status.st_ino;
    return NULL;
}

bool worker_is_reachable(const worker_listener *listener)
{
    struct stat status;
    return stat(listener->path, &status) == 0 && status.st_ino == listener->inode;
}

void worker_listener_close(worker_listener *listener)
{
    file_close(&listener->fd);
    str_replace(&listener->path, NULL);
}

void worker_listener_remove(worker_listener *listener)
{
    if (listener->path && worker_is_reachable(listener))
        unlink(listener->path);
    worker_listener_close(listener);
}

bool worker_peer_is_same_user(int connection)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

err *worker_connect(const char *path, int *connection)
{
    struct sockaddr_un address;
    TRY(open_socket(path, SOCK_SEQPACKET, &address, connection));
    err *e = NULL;
    if (connect(*connection, (struct sockaddr *)&address, sizeof address) != 0)
        e = err_errno("connect to \"%s\"", path);
    else if (!worker_peer_is_same_user(*connection))
        e = err_new(ERR_DENIED, "another user listens on \"%s\"", path);
    if (e)
        file_close(connection);
    return e;
}

typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
} attachment;

err *worker_send(int connection, const void *message, size_t size, int fd)
{
    attachment attached = {.space = {0}};
    struct msghdr packet = {.msg_iov = &(struct iovec){(void *)message, size}, .msg_iovlen = 1};
    if (fd >= 0) {
        attached.header.cmsg_len = CMSG_LEN(sizeof fd);
        attached.header.cmsg_level = SOL_SOCKET;
        attached.header.cmsg_type = SCM_RIGHTS;
        memcpy(attached.space + CMSG_LEN(0), &fd, sizeof fd);
        packet.msg_control = &attached;
        packet.msg_controllen = sizeof attached;
    }
    return sendmsg(connection, &packet, MSG_NOSIGNAL) < 0 ? err_errno("send a message") : NULL;
}

err *worker_receive(int connection, void *message, size_t size, int *fd)
{
    attachment attached = {.space = {0}};
    struct msghdr packet = {.msg_iov = &(struct iovec){message, size},
                            .msg_iovlen = 1,
                            .msg_control = &attached,
                            .msg_controllen = sizeof attached};
    struct pollfd readable = {.fd = connection, .events = POLLIN};
    *fd = -1;
    if (TEMP_FAILURE_RETRY(poll(&readable, 1, WORKER_SILENCE_SECONDS * 1000)) <= 0)
        return err_new(ERR_TRANSIENT, "no answer for %d s", WORKER_SILENCE_SECONDS);
    ssize_t got = recvmsg(connection, &packet, MSG_CMSG_CLOEXEC);
    if (got > 0 && packet.msg_controllen > 0 && attached.header.cmsg_type == SCM_RIGHTS)
        memcpy(fd, attached.space + CMSG_LEN(0), sizeof *fd);
    if (got == (ssize_t)size)
        return NULL;
    file_close(fd);
    return err_new(ERR_SYSTEM, "the other end has gone");
}
