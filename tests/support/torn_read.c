/* When preloaded, spoils a byte of the first read of the file TORN_FILE, as a concurrent write may. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define SPOILT_BYTE 5000

static bool is_torn_file(int fd)
{
    struct stat opened, torn;
    return fstat(fd, &opened) == 0 && stat(getenv("TORN_FILE"), &torn) == 0 && opened.st_dev == torn.st_dev &&
           opened.st_ino == torn.st_ino;
}

ssize_t pread64(int fd, void *into, size_t length, off64_t offset)
{
    static atomic_bool done;
    ssize_t got = ((__typeof__(&pread64))dlsym(RTLD_NEXT, "pread64"))(fd, into, length, offset);
    if (got > SPOILT_BYTE && is_torn_file(fd) && !atomic_exchange(&done, true)) {
        ((char *)into)[SPOILT_BYTE] ^= 1;
        fputs("a read was torn\n", stderr);
    }
    return got;
}
