/*
 * The map of an unfinished data directory: one bit for each page that is still to come from the backup.
 *
 * A set bit means that the local page is the truth, be it the backup's or a later one of the server's. Bits
 * are never cleared, and pages past a file's size in the backup have none. Holes could not serve as the map,
 * since file systems and copies add and remove them.
 *
 * There are two sets of bits. The durable ones are in the map's own file, and are set only after the data is
 * synced. The live ones run ahead of them. They count only while some process has them open, because a power
 * cut or a remount may have lost the data that they speak of. The first process to come resets them.
 *
 * wal-c and the server's library share this folder, so it uses only libc. A function that returns an int
 * gives 0 or an errno.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/common.h"
#include "fillmap/names.h"

#define FILL_PAGE 8192
/* Covers both files and how they are used, since wal-c may be upgraded during a fill. */
#define FILL_MAP_VERSION 1
#define FILL_MAP_MAGIC "WALCFILL"

enum {
    FILL_THIN = 1,      /* nothing is fetched unasked */
    FILL_WHOLE = 2,     /* every file is durable under its true name */
    FILL_ABANDONED = 4, /* the directory is being removed or overwritten */
};

/* The map's file holds this, the entries in the order of their names, the names, and the words of bits. */
typedef struct {
    char magic[8];
    uint32_t version;
    _Atomic uint32_t flags;
    uint64_t file_count, names_size, word_count;
    uint64_t inode, born; /* of this file, which a copy does not keep */
} fill_header;

typedef struct {
    uint64_t name_at, size, first_word;
    uint32_t mode;
    uint32_t part; /* of the newest backup, which lists the file */
} fill_entry;

/* A file has one bit more than it has pages. That one is set once its side file exists at its full size. */
static inline uint64_t fill_entry_words(const fill_entry *entry)
{
    return entry->size / FILL_PAGE / 64 + 1;
}

typedef enum {
    FILE_UNSEEN, /* its live bits are not loaded */
    FILE_OPEN,   /* its pages are in its side file */
    FILE_RELEASED,
} fill_file_state;

typedef struct {
    pthread_mutex_t lock; /* robust; held for changes to the file, and never across the network */
    _Atomic uint32_t state;
    _Atomic uint32_t arrivals; /* a futex, for those who wait for its pages */
    _Atomic uint64_t refusal;  /* a count of refusals, above the page of the last one */
    bool was_interrupted;      /* a holder of the lock has died, and nobody has made up for it yet */
} fill_record;

#define FILL_QUEUE_SLOTS 256
typedef struct {
    _Atomic uint32_t posted; /* a futex */
    _Atomic uint32_t cursor;
    _Atomic uint64_t slots[FILL_QUEUE_SLOTS];
} fill_queue;

/* The live file holds this, one record for each file, and the words of bits. */
typedef struct {
    _Atomic int sync_failure; /* an errno, after which no bit can be trusted until all have closed the map */
    _Atomic uint32_t problem_is_permanent;
    _Atomic int64_t filler_started_at, supplied_at; /* seconds since 1970 */
    _Atomic uint64_t waits, waited_micros, downloaded;
    fill_queue needed, expected; /* pages that somebody waits for, and pages that will be read soon */
    char problem[512];           /* what stops the filler */
} fill_live;

typedef struct {
    int root; /* the data directory; borrowed, and may be AT_FDCWD */
    int fd;
    fill_header *header;
    const fill_entry *entries;
    const char *names;
    _Atomic uint64_t *durable_words;
    size_t size;

    fill_live *live; /* NULL until joined */
    fill_record *records;
    _Atomic uint64_t *live_words;
    size_t live_size;
} fill_map;

/* Besides the usual errors: ENOEXEC for a map of another version, and EBADMSG for a damaged one. */
MUST_USE int fill_map_open(int root, bool writable, fill_map *out);
/* Whether this is a copy of the map. A copy of a directory in use may have bits for pages that it lacks. */
bool fill_map_is_copy(const fill_map *map);
/* Makes the map durably count as the original. */
MUST_USE int fill_map_adopt(fill_map *map);
/* Opens the live state. ESTALE if the map is a copy. */
MUST_USE int fill_map_join(fill_map *map);
/* Reads the head of the live state without joining. Zeros if nobody has it open. */
void fill_map_peek(const fill_map *map, fill_live *out);
/* Accepts a map that is all zeros. */
void fill_map_close(fill_map *map);
/* The cause of an error of the functions above, and what to do about it. */
const char *fill_map_explain(int error);

/* Makes the durable bits and the flags durable. */
MUST_USE int fill_map_sync(fill_map *map);
/* Passes on the result of a sync. A failed one may have dropped pages whose live bits are set. */
int fill_map_note_sync(fill_map *map, int error);

static inline bool fill_map_has(const fill_map *map, uint32_t flag)
{
    return map->header->flags & flag;
}

static inline const char *fill_map_name(const fill_map *map, size_t file)
{
    return map->names + map->entries[file].name_at;
}

/* By its path from the data directory. */
bool fill_map_find(const fill_map *map, const char *path, size_t *file);

/* A role ends when the map is closed by the process that took it and by its forks. */
typedef enum {
    FILL_ROLE_RESETTER, /* one at a time */
    FILL_ROLE_FILLER,   /* likewise */
    FILL_ROLE_USER,     /* of the live state */
    FILL_ROLE_CLIENT,   /* a server or `wal-c fill`, for whom the filler stays */
    FILL_ROLE_STARTER,  /* the restore, while it starts the server */
} fill_role;

/* EAGAIN if another has a role that is for one at a time. */
MUST_USE int fill_map_take_role(const fill_map *map, fill_role role);
/* Whether somebody who opened the map separately has the role. */
bool fill_map_role_is_taken(const fill_map *map, fill_role role);
