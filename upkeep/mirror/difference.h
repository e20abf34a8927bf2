/*
 * What two archives of one cluster each lack of the other's WAL and backups.
 *
 * It goes by names, since the two may differ in codec and key. An archive does not lack what it has deleted
 * on purpose: WAL that it records as expired, WAL that it once had and that lies before all that it has now,
 * the backups that it has had, and those that would be of no use without these.
 */
#pragma once

#include "upkeep/copy/objects.h"
#include "upkeep/mirror/settled.h"

typedef struct {
    archive *archive;
    store_listing sentinels, tails, wal, others; /* in the order in which they are listed */
    wal_ranges expired;
    settled_record record;

    wal_ranges segments, tail_bytes;
    strings files; /* the sorted names of all in `wal`, without a codec's extension */
    lsn lowest;    /* the start of the oldest segment; 0 if there is none */
} holdings;

/* The items point into the other archive's holdings. */
typedef struct {
    copy_items files; /* segments and history files, in order */
    copy_items tails, marks, others;
    strings backups;    /* parents first */
    wal_ranges wal;     /* the segments that `files` and `tails` lie in */
    wal_ranges expired; /* what the other expired before this one had it */
    uint64_t bytes;     /* of the WAL */
    instant oldest; /* when the first of all this was stored, by the other's store; 0 if nothing is lacking */
} shortfall;

/* In both arrays, the archive at index 0 is the first one that was given. */
typedef struct {
    holdings sides[2];
    shortfall lacks[2];
    uint32_t segment_size;
} archive_difference;

/*
 * A failover storage lacks nothing, and gives only WAL. ERR_CONFLICT if the same names mean different
 * timelines. Free `out` after a failure too.
 */
MUST_USE err *archive_difference_find(archive *a, archive *b, archive_difference *out);
/* The same as far as `a` has recorded it, for a peer that cannot be asked. Only `lacks[1]` is filled. */
MUST_USE err *archive_difference_recall(archive *a, const char *peer, archive_difference *out);
void archive_difference_free(archive_difference *d);
#define AUTO_ARCHIVE_DIFFERENCE __attribute__((cleanup(archive_difference_free)))

static inline size_t shortfall_wal_count(const shortfall *s)
{
    return s->files.count + s->tails.count;
}

/* What that side's record should say now. */
void archive_difference_settled(const archive_difference *d, size_t side, settled_record *out);
/* Stores that in the side's archive, unless it is there. */
MUST_USE err *archive_difference_record(const archive_difference *d, size_t side, const char *peer);
