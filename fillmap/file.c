#include "fillmap/file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>

#include "fillmap/placeholder.h"
#include "fillmap/requests.h"

/* Pages arrive out of order, which would scatter a large file over the disk. */
#define SMALLEST_RESERVED_FILE MIB

static _Atomic uint64_t *live_bits(const fill_map *map, size_t file)
{
    return map->live_words + map->entries[file].first_word;
}

static _Atomic uint64_t *durable_bits(const fill_map *map, size_t file)
{
    return map->durable_words + map->entries[file].first_word;
}

/* The first bit from `at` that has this value; `end` if there is none before that. */
static uint64_t find_bit(const _Atomic uint64_t *bits, uint64_t at, uint64_t end, bool value)
{
    for (; at < end; at = at / 64 * 64 + 64) {
        uint64_t rest = (value ? bits[at / 64] : ~bits[at / 64]) >> at % 64;
        if (rest)
            return MIN(at + __builtin_ctzll(rest), end);
    }
    return end;
}

static void set_bits(_Atomic uint64_t *bits, uint64_t at, uint64_t end)
{
    for (uint64_t count; at < end; at += count) {
        count = MIN(end - at, 64 - at % 64);
        bits[at / 64] |= UINT64_MAX >> (64 - count) << at % 64;
    }
}

static void mark(fill_map *map, size_t file, uint64_t at, uint64_t end)
{
    set_bits(live_bits(map, file), at, end);
}

bool fill_file_next_missing(const fill_map *map, size_t file, uint64_t *page, uint64_t end)
{
    bool is_open = map->records[file].state == FILE_OPEN;
    end = MIN(end, fill_file_pages(map, file));
    *page = find_bit((is_open ? live_bits : durable_bits)(map, file), *page, end, false);
    return *page < end;
}

uint64_t fill_file_missing_pages(const fill_map *map, size_t file)
{
    const _Atomic uint64_t *bits = durable_bits(map, file);
    uint64_t pages = fill_file_pages(map, file), set = 0;
    for (uint64_t i = 0; i <= pages / 64; i++)
        set += __builtin_popcountll(bits[i]);
    return pages - (set - (bits[pages / 64] >> pages % 64 & 1));
}

bool fill_file_is_complete(const fill_map *map, size_t file)
{
    uint64_t end = fill_file_pages(map, file) + 1;
    return find_bit(durable_bits(map, file), 0, end, false) == end;
}

/* Whether its side file was ever synced. Until then, what a power cut has left of that means nothing. */
static bool was_begun(const fill_map *map, size_t file)
{
    uint64_t end = fill_file_pages(map, file) + 1;
    return find_bit(durable_bits(map, file), 0, end, true) < end;
}

typedef struct {
    char text[PATH_MAX + sizeof FILL_SIDE_SUFFIX];
} file_name;

static file_name side_name(const fill_map *map, size_t file)
{
    file_name name;
    snprintf(name.text, sizeof name.text, "%s" FILL_SIDE_SUFFIX, fill_map_name(map, file));
    return name;
}

/* Whether it is in a tablespace that still has its link, but not the folder that it always has below that. */
static bool is_unmounted(const fill_map *map, size_t file)
{
    const char *name = fill_map_name(map, file);
    int link_end = 0, folder_end = 0;
    sscanf(name, "pg_tblspc/%*[^/]%n/%*[^/]%n", &link_end, &folder_end);
    file_name path = side_name(map, file);
    path.text[folder_end] = '\0';
    if (folder_end == 0 || faccessat(map->root, path.text, F_OK, 0) == 0)
        return false;
    path.text[link_end] = '\0';
    return fstatat(map->root, path.text, &(struct stat){0}, AT_SYMLINK_NOFOLLOW) == 0;
}

static int why_absent(const fill_map *map, size_t file)
{
    return is_unmounted(map, file) ? FILL_FILE_UNMOUNTED : FILL_FILE_GONE;
}

static int open_side(const fill_map *map, size_t file, int flags, int *fd)
{
    *fd = openat(map->root, side_name(map, file).text, flags | O_NOFOLLOW, 0600);
    return *fd >= 0 ? 0 : errno == ENOENT ? why_absent(map, file) : errno;
}

static int open_folder(const fill_map *map, size_t file, int *fd)
{
    file_name name = side_name(map, file);
    char *slash = strrchr(name.text, '/');
    if (slash)
        *slash = '\0';
    *fd = openat(map->root, slash ? name.text : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return *fd >= 0 ? 0 : errno;
}

static int create_side(fill_map *map, size_t file)
{
    const fill_entry *entry = &map->entries[file];
    int fd, error = open_side(map, file, O_WRONLY | O_CREAT | O_CLOEXEC, &fd);
    if (error)
        return error;
    if (fchmod(fd, entry->mode | 0600) != 0 || ftruncate(fd, (off_t)entry->size) != 0)
        error = errno;
    /* A failure is ignored, since a lack of space shows again when writing. */
    if (!error && !fill_map_has(map, FILL_THIN) && entry->size >= SMALLEST_RESERVED_FILE)
        fallocate(fd, 0, 0, (off_t)entry->size);
    close(fd);
    return error;
}

static int sync_and_close(fill_map *map, int fd)
{
    int error = fill_map_note_sync(map, fsync(fd) == 0 ? 0 : errno);
    close(fd);
    return error;
}

/* Replay passes over a file that is short already, so nothing else would store these bits before it grows. */
static int complete_truncation(fill_map *map, size_t file, uint64_t kept)
{
    uint64_t pages = fill_file_pages(map, file);
    if (find_bit(durable_bits(map, file), kept, pages, false) == pages)
        return 0;
    int fd, error = open_side(map, file, O_RDONLY | O_CLOEXEC, &fd);
    error = error ? error : sync_and_close(map, fd);
    error = error ? error : open_folder(map, file, &fd);
    error = error ? error : sync_and_close(map, fd);
    if (error)
        return error;
    set_bits(durable_bits(map, file), kept, pages);
    return fill_map_sync(map);
}

/* After a failed sync the cache can have bits that the disk lacks. Setting them again has them written. */
static void load_bits(fill_map *map, size_t file)
{
    for (uint64_t i = 0; i < fill_entry_words(&map->entries[file]); i++) {
        uint64_t word = durable_bits(map, file)[i];
        live_bits(map, file)[i] = word;
        if (word)
            durable_bits(map, file)[i] |= word;
    }
}

/* Brings the live state in line with the disk, after a power cut or after a holder of the lock has died. */
static int catch_up(fill_map *map, size_t file)
{
    fill_record *record = &map->records[file];
    if (!is_placeholder(map->root, fill_map_name(map, file))) {
        if (!fill_file_is_complete(map, file) || is_unmounted(map, file))
            return why_absent(map, file);
        record->state = FILE_RELEASED;
        return 0;
    }
    if (record->state == FILE_UNSEEN) {
        int error = was_begun(map, file) ? 0 : create_side(map, file);
        if (error)
            return error;
        load_bits(map, file);
    }
    struct stat status;
    if (fstatat(map->root, side_name(map, file).text, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT ? why_absent(map, file) : errno;
    uint64_t pages = fill_file_pages(map, file), kept = MIN(divide_up(status.st_size, FILL_PAGE), pages);
    int error = complete_truncation(map, file, kept);
    if (error)
        return error;
    mark(map, file, kept, pages + 1);
    record->state = FILE_OPEN;
    return 0;
}

static int unlock(fill_map *map, size_t file, int result)
{
    pthread_mutex_unlock(&map->records[file].lock);
    return result;
}

/* On success the file is open or released, and locked. */
static int lock(fill_map *map, size_t file)
{
    fill_record *record = &map->records[file];
    int error = pthread_mutex_lock(&record->lock);
    if (error == EOWNERDEAD) {
        record->was_interrupted = true;
        error = pthread_mutex_consistent(&record->lock);
    }
    if (error)
        return error;
    if (map->live->sync_failure)
        return unlock(map, file, EIO);
    if (record->state == FILE_UNSEEN || (record->was_interrupted && record->state == FILE_OPEN))
        error = catch_up(map, file);
    if (error)
        return unlock(map, file, error);
    record->was_interrupted = false;
    return 0;
}

static bool is_released(const fill_map *map, size_t file)
{
    return map->records[file].state == FILE_RELEASED;
}

/* Whether nothing that its side file may hold counts. */
static bool is_untouched(const fill_map *map, size_t file)
{
    return map->records[file].state == FILE_UNSEEN && !was_begun(map, file);
}

int fill_file_prepare(fill_map *map, size_t file)
{
    int error = lock(map, file);
    return error ? error : unlock(map, file, 0);
}

int fill_file_open(fill_map *map, size_t file, int flags, int *fd)
{
    int error = lock(map, file);
    if (error)
        return error;
    flags &= ~O_CREAT;
    if (!is_released(map, file))
        return unlock(map, file, open_side(map, file, flags, fd));
    *fd = openat(map->root, fill_map_name(map, file), flags);
    return unlock(map, file, *fd >= 0 ? 0 : errno);
}

int fill_file_status(fill_map *map, size_t file, struct stat *status)
{
    if (is_untouched(map, file)) {
        status->st_mode = S_IFREG | map->entries[file].mode | 0600;
        status->st_size = (off_t)map->entries[file].size;
        status->st_nlink = 1;
        return 0;
    }
    int fd, error = fill_file_open(map, file, O_PATH | O_CLOEXEC, &fd);
    if (error)
        return error;
    error = fstat(fd, status) == 0 ? 0 : errno;
    close(fd);
    return error;
}

static int supply_missing(fill_map *map, size_t file, int fd, uint64_t first, const uint8_t *pages,
                          uint64_t end)
{
    for (uint64_t page = first; fill_file_next_missing(map, file, &page, end);) {
        uint64_t count = find_bit(live_bits(map, file), page, end, true) - page;
        ssize_t written =
            pwrite(fd, pages + (page - first) * FILL_PAGE, count * FILL_PAGE, (off_t)(page * FILL_PAGE));
        if (written < FILL_PAGE)
            return written < 0 ? errno : ENOSPC;
        mark(map, file, page, page + written / FILL_PAGE);
    }
    return 0;
}

int fill_file_supply(fill_map *map, size_t file, uint64_t first, const uint8_t *pages, size_t count)
{
    int fd = -1, error = lock(map, file);
    if (error)
        return error;
    if (fill_file_next_missing(map, file, &(uint64_t){first}, first + count)) {
        error = open_side(map, file, O_WRONLY | O_CLOEXEC, &fd);
        error = error ? error : supply_missing(map, file, fd, first, pages, first + count);
    }
    unlock(map, file, 0);
    fill_announce(map, file);
    if (fd < 0)
        return error;
    /* Starting write-back early leaves little for the sync. */
    if (count * FILL_PAGE >= MIB / 4)
        sync_file_range(fd, (off_t)(first * FILL_PAGE), (off_t)(count * FILL_PAGE), SYNC_FILE_RANGE_WRITE);
    close(fd);
    return error;
}

ssize_t fill_file_write(fill_map *map, size_t file, int fd, const struct iovec *pieces, int count, off_t at)
{
    int error = lock(map, file);
    if (error)
        return errno = error, -1;
    ssize_t written = pwritev(fd, pieces, count, at);
    error = errno;
    if (written > 0) {
        uint64_t end = (uint64_t)(at + written) / FILL_PAGE;
        mark(map, file, at / FILL_PAGE, MIN(end, fill_file_pages(map, file)));
        /* A short write must not count the start of a page that the filler will overwrite. */
        if ((at + written) % FILL_PAGE != 0 && fill_file_next_missing(map, file, &(uint64_t){end}, end + 1))
            written = (off_t)(end * FILL_PAGE) > at ? (off_t)(end * FILL_PAGE) - at : -1;
        error = ENOSPC;
    }
    unlock(map, file, 0);
    if (written < 0)
        errno = error;
    return written;
}

static int store_durably(fill_map *map, size_t file)
{
    int error = fill_file_store(map, file);
    return error ? error : fill_map_sync(map);
}

int fill_file_truncate(fill_map *map, size_t file, int fd, off_t length)
{
    int error = lock(map, file);
    if (error)
        return error;
    if (ftruncate(fd, length) != 0)
        return unlock(map, file, errno);
    if (is_released(map, file))
        return unlock(map, file, 0);
    mark(map, file, divide_up(length, FILL_PAGE), fill_file_pages(map, file));
    unlock(map, file, 0);
    fill_announce(map, file);
    return store_durably(map, file);
}

static int rename_into_place(fill_map *map, size_t file)
{
    int error = lock(map, file);
    if (error || is_released(map, file))
        return error ? error : unlock(map, file, 0);
    const char *name = fill_map_name(map, file);
    if (!is_placeholder(map->root, name))
        return unlock(map, file, why_absent(map, file));
    if (renameat(map->root, side_name(map, file).text, map->root, name) != 0)
        return unlock(map, file, errno);
    map->records[file].state = FILE_RELEASED;
    return unlock(map, file, 0);
}

int fill_file_discard(fill_map *map, size_t file)
{
    int fd, error = fill_file_open(map, file, O_WRONLY | O_CLOEXEC, &fd);
    if (error)
        return error;
    bool lacks_pages = fill_file_next_missing(map, file, &(uint64_t){0}, UINT64_MAX);
    error = lacks_pages ? fill_file_truncate(map, file, fd, 0) : store_durably(map, file);
    close(fd);
    return error ? error : rename_into_place(map, file);
}

int fill_file_release(fill_map *map, size_t file)
{
    int folder, error = open_folder(map, file, &folder);
    if (error)
        return is_released(map, file) ? 0 : error;
    bool is_listed = flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    error = is_listed ? EAGAIN : rename_into_place(map, file);
    /* Closing would not be enough if another thread has just forked. */
    flock(folder, LOCK_UN);
    close(folder);
    return error;
}

/* A count of changes would not do: the server relies on a bit as soon as it is set, and so before the count.
 */
bool fill_file_has_unstored_bits(const fill_map *map, size_t file)
{
    if (map->records[file].state != FILE_OPEN)
        return false;
    const _Atomic uint64_t *live = live_bits(map, file), *durable = durable_bits(map, file);
    for (uint64_t i = 0, words = fill_entry_words(&map->entries[file]); i < words; i++)
        if (live[i] & ~durable[i])
            return true;
    return false;
}

static int sync_side(fill_map *map, size_t file)
{
    int fd, error = fill_file_open(map, file, O_RDONLY | O_CLOEXEC, &fd);
    error = error ? error : sync_and_close(map, fd);
    if (!error && !was_begun(map, file)) {
        error = open_folder(map, file, &fd);
        error = error ? error : sync_and_close(map, fd);
    }
    /* The server may have removed it meanwhile, having stored all its bits. */
    return error && !(error == ENOENT && is_released(map, file)) ? error : map->live->sync_failure;
}

int fill_file_sync(fill_map *map, size_t file)
{
    if (is_untouched(map, file))
        return 0;
    int error = fill_file_prepare(map, file);
    return error || is_released(map, file) ? error : sync_side(map, file);
}

int fill_file_store(fill_map *map, size_t file)
{
    if (!fill_file_has_unstored_bits(map, file))
        return map->live->sync_failure;
    uint64_t words = fill_entry_words(&map->entries[file]);
    uint64_t *copy = malloc(words * sizeof *copy);
    if (!copy)
        return ENOMEM;
    for (uint64_t i = 0; i < words; i++)
        copy[i] = live_bits(map, file)[i];
    int error = sync_side(map, file);
    /* Bits are only added, so a slower store of an older copy takes none away. */
    for (uint64_t i = 0; !error && i < words; i++)
        if (copy[i] & ~durable_bits(map, file)[i])
            durable_bits(map, file)[i] |= copy[i];
    free(copy);
    return error;
}
