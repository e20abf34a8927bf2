/* When preloaded, makes each fsync take as long as on a disk. */
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int fd)
{
    usleep(1000);
    return (int)syscall(SYS_fsync, fd);
}
