/* Reading a data directory's files without disturbing the page cache. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backup/source/local.h"
#include "base/file.h"

/* Below this, asking what is cached costs more than the few pages are worth. */
#define SMALLEST_TRACKED_READ (64 * KIB)

static err *open_local(source_file *file)
{
    struct stat status;
    TRY(file_open(file->full_path, O_RDONLY, &file->fd));
    if (fstat(file->fd, &status) != 0)
        return err_errno("examine \"%s\"", file->full_path);
    file->size = (uint64_t)status.st_size;
    /*
     * Read-ahead would cache pages that our next read mistakes for ones the database had cached, and keeps.
     */
    if (file->size >= SMALLEST_TRACKED_READ)
        posix_fadvise(file->fd, 0, 0, POSIX_FADV_RANDOM);
    return NULL;
}

/* One byte per memory page, with the low bit set if it is cached; NULL if unknown. */
static unsigned char *cached_pages(int fd, uint64_t offset, size_t length, size_t page_size)
{
    void *mapping = mmap(NULL, length, PROT_NONE, MAP_SHARED, fd, (off_t)offset);
    if (mapping == MAP_FAILED)
        return NULL;
    unsigned char *cached = mem_alloc(divide_up(length, page_size));
    if (mincore(mapping, length, cached) != 0) {
        free(cached);
        cached = NULL;
    }
    munmap(mapping, length);
    return cached;
}

static void drop_newly_cached(int fd, uint64_t offset, const unsigned char *cached, size_t pages,
                              size_t page_size)
{
    for (size_t first = 0, end = 0; first < pages; first = end + 1) {
        for (end = first; end < pages && !(cached[end] & 1);)
            end++;
        if (end > first)
            posix_fadvise(fd, (off_t)(offset + first * page_size), (off_t)((end - first) * page_size),
                          POSIX_FADV_DONTNEED);
    }
}

static void tell_watcher(const source_file *file, uint64_t offset, size_t length, const unsigned char *cached,
                         size_t page_size)
{
    const cache_watcher *watcher = file->source->context;
    size_t bytes = 0;
    for (size_t at = 0; at < length; at += page_size)
        bytes += cached[at / page_size] & 1 ? MIN(length - at, page_size) : 0;
    watcher->see(watcher->context, file->entry->path, offset, length, bytes);
}

static err *read_local(const source_file *file, uint64_t offset, void *into, size_t length)
{
    size_t page_size = (size_t)sysconf(_SC_PAGESIZE), got = 0;
    AUTO_FREE unsigned char *cached =
        length >= SMALLEST_TRACKED_READ ? cached_pages(file->fd, offset, length, page_size) : NULL;
    TRY(file_read_at(file->fd, file->full_path, into, length, offset, &got));
    memset((char *)into + got, 0, length - got);
    if (cached && file->source->context)
        tell_watcher(file, offset, length, cached, page_size);
    if (cached)
        drop_newly_cached(file->fd, offset, cached, divide_up(length, page_size), page_size);
    return NULL;
}

static void close_local(source_file *file)
{
    file_close(&file->fd);
}

const source_driver local_driver = {open_local, read_local, close_local};
