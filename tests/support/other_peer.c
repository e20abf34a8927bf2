/* Preloaded into a program, makes the other end of each Unix socket seem to belong to another user. */
#define _GNU_SOURCE
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int getsockopt(int fd, int level, int optname, void *restrict optval, socklen_t *restrict optlen)
{
    int result = (int)syscall(SYS_getsockopt, fd, level, optname, optval, optlen);
    if (result == 0 && level == SOL_SOCKET && optname == SO_PEERCRED)
        ((struct ucred *)optval)->uid++;
    return result;
}
