/*
 * One unfinished file, as the server and the filler both change it. `file` is its number in a joined map.
 *
 * - A missing page is tested, written and marked under the file's lock. So the filler never overwrites what
 *   the server has written.
 * - Storing copies the live bits, syncs the data, and only then adds that copy to the durable bits. So a
 *   durable bit implies durable data. After a power cut the filler may overwrite a write that was never
 *   synced. That is an ordinary lost write, which WAL repairs.
 * - Truncation sets the bits of all that it cuts off, and stores them before it returns.
 * - A file leaves the map only by being released: its side file is renamed over its placeholder, once all
 *   its bits are durable. Only then can its name be removed and used again, so no page of the backup can
 *   get into a new file of that name.
 */
#pragma once

#include <errno.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "fillmap/map.h"

/* The error for a file whose placeholder or side file was removed by something other than the server. */
#define FILL_FILE_GONE EUCLEAN
/* The error for a file whose whole tablespace is absent, which can pass. */
#define FILL_FILE_UNMOUNTED ENOMEDIUM

static inline uint64_t fill_file_pages(const fill_map *map, size_t file)
{
    return map->entries[file].size / FILL_PAGE;
}

/* Moves `*page` to the first missing page from there up to `end`. False if there is none. */
bool fill_file_next_missing(const fill_map *map, size_t file, uint64_t *page, uint64_t end);
/* By the durable bits, so the map need not be joined. */
uint64_t fill_file_missing_pages(const fill_map *map, size_t file);

/* Makes the side file, unless there is one or the file is released. */
MUST_USE int fill_file_prepare(fill_map *map, size_t file);
/* Opens the file wherever its pages are. */
MUST_USE int fill_file_open(fill_map *map, size_t file, int flags, int *fd);
/* Takes the placeholder's status, and turns it into the file's. It makes no side file. */
MUST_USE int fill_file_status(fill_map *map, size_t file, struct stat *status);

/* The filler's write of the backup's pages. Those that are no longer missing are passed over. */
MUST_USE int fill_file_supply(fill_map *map, size_t file, uint64_t first, const uint8_t *pages, size_t count);
/* The server's write, as pwritev. A page that it covers only in part must not be missing. */
ssize_t fill_file_write(fill_map *map, size_t file, int fd, const struct iovec *pieces, int count, off_t at);
/* A page that it cuts through must not be missing. */
MUST_USE int fill_file_truncate(fill_map *map, size_t file, int fd, off_t length);
/* Releases the file, so that its name can be removed. If pages are missing, it first empties the file. */
MUST_USE int fill_file_discard(fill_map *map, size_t file);

bool fill_file_has_unstored_bits(const fill_map *map, size_t file);
/* The bits are durable only after `fill_map_sync`, which can follow many of these. */
MUST_USE int fill_file_store(fill_map *map, size_t file);
/* Syncs its side file, even if no bit is new. One that is yet to be made, or is released, is left alone. */
MUST_USE int fill_file_sync(fill_map *map, size_t file);
/* Whether all its bits are stored. Once they are synced too, it can be released. */
bool fill_file_is_complete(const fill_map *map, size_t file);
/*
 * EAGAIN while its folder is being listed, since on some file systems a listing misses a name that is
 * renamed meanwhile. Whoever lists holds a shared flock on the folder.
 */
MUST_USE int fill_file_release(fill_map *map, size_t file);
