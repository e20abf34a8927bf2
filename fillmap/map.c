#include "fillmap/map.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Sets the pointers, once the counts are known to fit the file. */
static bool lay_out(fill_map *map)
{
    const fill_header *h = map->header;
    if (h->file_count > map->size || h->names_size > map->size || h->word_count > map->size ||
        h->names_size % sizeof(uint64_t) != 0 ||
        map->size != sizeof *h + h->file_count * sizeof(fill_entry) + h->names_size + h->word_count * 8)
        return false;
    map->entries = (const fill_entry *)(h + 1);
    map->names = (const char *)(map->entries + h->file_count);
    map->durable_words = (_Atomic uint64_t *)(map->names + h->names_size);
    uint64_t words = 0;
    for (const fill_entry *entry = map->entries; entry < map->entries + h->file_count; entry++) {
        if (entry->name_at >= h->names_size || entry->first_word != words || entry->size > UINT32_MAX * KIB)
            return false;
        words += fill_entry_words(entry);
    }
    return words == h->word_count && (h->names_size == 0 || map->names[h->names_size - 1] == '\0');
}

static int map_durable_file(fill_map *map, bool writable)
{
    struct stat status;
    if (fstat(map->fd, &status) != 0)
        return errno;
    if ((size_t)status.st_size < sizeof(fill_header))
        return EBADMSG;
    void *at = mmap(NULL, status.st_size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, map->fd, 0);
    if (at == MAP_FAILED)
        return errno;
    map->header = at;
    map->size = status.st_size;
    if (memcmp(map->header->magic, FILL_MAP_MAGIC, sizeof map->header->magic) != 0)
        return EBADMSG;
    return map->header->version != FILL_MAP_VERSION ? ENOEXEC : lay_out(map) ? 0 : EBADMSG;
}

int fill_map_open(int root, bool writable, fill_map *out)
{
    *out = (fill_map){root, openat(root, FILL_MAP_FILE, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC)};
    int error = out->fd < 0 ? errno : map_durable_file(out, writable);
    if (error && out->header)
        munmap(out->header, out->size);
    if (error && out->fd >= 0)
        close(out->fd);
    if (error)
        *out = (fill_map){0};
    return error;
}

static void identify(const fill_map *map, uint64_t *inode, uint64_t *born)
{
    struct statx status = {0};
    statx(map->fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status);
    *inode = status.stx_ino;
    *born = status.stx_mask & STATX_BTIME
                ? (uint64_t)status.stx_btime.tv_sec * 1000000000 + status.stx_btime.tv_nsec
                : 0;
}

bool fill_map_is_copy(const fill_map *map)
{
    uint64_t inode, born;
    identify(map, &inode, &born);
    return inode != map->header->inode || born != map->header->born;
}

int fill_map_adopt(fill_map *map)
{
    identify(map, &map->header->inode, &map->header->born);
    return fill_map_sync(map);
}

/* Each role is a lock on one byte of the map's file. */
static int lock_role(const fill_map *map, fill_role role, int command, short *type)
{
    struct flock lock = {.l_type = *type, .l_whence = SEEK_SET, .l_start = role, .l_len = 1};
    while (fcntl(map->fd, command, &lock) != 0)
        if (errno != EINTR)
            return errno == EACCES ? EAGAIN : errno;
    *type = lock.l_type;
    return 0;
}

int fill_map_take_role(const fill_map *map, fill_role role)
{
    return lock_role(map, role, role == FILL_ROLE_RESETTER ? F_OFD_SETLKW : F_OFD_SETLK,
                     &(short){role <= FILL_ROLE_FILLER ? F_WRLCK : F_RDLCK});
}

bool fill_map_role_is_taken(const fill_map *map, fill_role role)
{
    short type = F_WRLCK;
    return lock_role(map, role, F_OFD_GETLK, &type) != 0 || type != F_UNLCK;
}

/* The bits need no reset, since each file's are loaded at its first use. */
static void reset_live_state(fill_map *map)
{
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    memset(map->live, 0, (char *)map->live_words - (char *)map->live);
    for (size_t i = 0; i < map->header->file_count; i++)
        pthread_mutex_init(&map->records[i].lock, &kind);
    pthread_mutexattr_destroy(&kind);
}

static int map_live_file(fill_map *map, int fd, bool is_first)
{
    const fill_header *h = map->header;
    size_t size = sizeof(fill_live) + h->file_count * sizeof(fill_record) + h->word_count * 8;
    /* On a full disk, a write to a hole of a mapped file would kill the process. */
    int error = posix_fallocate(fd, 0, (off_t)size);
    void *at = error ? MAP_FAILED : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (at == MAP_FAILED)
        return error ? error : errno;
    map->live = at;
    map->live_size = size;
    map->records = (fill_record *)(map->live + 1);
    map->live_words = (_Atomic uint64_t *)(map->records + h->file_count);
    if (is_first)
        reset_live_state(map);
    return fill_map_take_role(map, FILL_ROLE_USER);
}

int fill_map_join(fill_map *map)
{
    int error = fill_map_is_copy(map) ? ESTALE : fill_map_take_role(map, FILL_ROLE_RESETTER);
    if (error)
        return error;
    bool is_first = !fill_map_role_is_taken(map, FILL_ROLE_USER);
    int fd = openat(map->root, FILL_LIVE_FILE, O_RDWR | O_CLOEXEC | (is_first ? O_CREAT : 0), 0600);
    error = fd < 0 ? errno : map_live_file(map, fd, is_first);
    if (fd >= 0)
        close(fd);
    lock_role(map, FILL_ROLE_RESETTER, F_OFD_SETLK, &(short){F_UNLCK});
    return error;
}

void fill_map_peek(const fill_map *map, fill_live *out)
{
    bool is_open = map->live || fill_map_role_is_taken(map, FILL_ROLE_USER);
    int fd = is_open ? openat(map->root, FILL_LIVE_FILE, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0 || read(fd, out, sizeof *out) != sizeof *out)
        memset(out, 0, sizeof *out);
    out->problem[sizeof out->problem - 1] = '\0';
    if (fd >= 0)
        close(fd);
}

void fill_map_close(fill_map *map)
{
    if (map->live)
        munmap(map->live, map->live_size);
    if (map->header) {
        munmap(map->header, map->size);
        close(map->fd);
    }
    *map = (fill_map){0};
}

const char *fill_map_explain(int error)
{
    return error == ENOEXEC ? "it was written by another version of wal-c, which must finish the fill"
           : error == EBADMSG
               ? "it is damaged, so nothing can tell which pages are there; restore the directory again"
           : error == ESTALE
               ? "the directory is a copy of an unfinished one, and may lack pages that the map counts as "
                 "there; if its server was stopped while it was copied or moved, run `wal-c fill --moved` on "
                 "it"
               : strerror(error);
}

int fill_map_note_sync(fill_map *map, int error)
{
    if (error && map->live)
        map->live->sync_failure = error;
    return error;
}

int fill_map_sync(fill_map *map)
{
    return fill_map_note_sync(map, msync(map->header, map->size, MS_SYNC) == 0 ? 0 : errno);
}

bool fill_map_find(const fill_map *map, const char *path, size_t *file)
{
    for (size_t low = 0, high = map->header->file_count; low < high;) {
        *file = (low + high) / 2;
        int order = strcmp(path, fill_map_name(map, *file));
        if (order == 0)
            return true;
        *(order < 0 ? &high : &low) = *file + (order > 0);
    }
    return false;
}
