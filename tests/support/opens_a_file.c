/*
 * Stands for an extension that reads relations' files by itself.
 *
 * Each line of "wanted" in the data directory names a way to read, and a file. When the server loads this,
 * the file's first 2 MiB are copied to "got.WAY", which is not made after an error. The server then rejects
 * the magic block, so that no header of PostgreSQL is needed.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

static char pages[2 << 20];

ssize_t __pread64_chk(int fd, void *into, size_t length, off64_t at, size_t room);

static ssize_t copy(const char *way, const char *path, int out)
{
    if (strcmp(way, "fopen") == 0) {
        FILE *stream = fopen(path, "r");
        return stream ? write(out, pages, fread(pages, 1, sizeof pages, stream)) : -1;
    }
    int fd = strcmp(way, "openat") == 0 ? openat(AT_FDCWD, path, O_RDONLY) : open64(path, O_RDONLY);
    if (strcmp(way, "copy_file_range") == 0)
        return copy_file_range(fd, NULL, out, NULL, sizeof pages, 0);
    if (strcmp(way, "sendfile") == 0)
        return sendfile(out, fd, NULL, sizeof pages);
    if (strcmp(way, "mmap") == 0)
        return write(out, mmap(NULL, sizeof pages, PROT_READ, MAP_SHARED, fd, 0), sizeof pages);
    ssize_t length = strcmp(way, "pread_chk") == 0 ? __pread64_chk(fd, pages, sizeof pages, 0, sizeof pages)
                     : strcmp(way, "dup") == 0     ? read(dup(fd), pages, sizeof pages)
                     : strcmp(way, "fcntl") == 0   ? read(fcntl(fd, F_DUPFD, 0), pages, sizeof pages)
                                                   : read(fd, pages, sizeof pages);
    return length < 0 ? -1 : write(out, pages, (size_t)length);
}

const void *Pg_magic_func(void)
{
    static const int no_version[64];
    char way[32], path[256], got[64];
    FILE *wanted = fopen("wanted", "r");
    while (fscanf(wanted, "%31s %255s", way, path) == 2) {
        snprintf(got, sizeof got, "got.%s", way);
        if (copy(way, path, open(got, O_CREAT | O_WRONLY, 0600)) < 0)
            unlink(got);
    }
    return no_version;
}
