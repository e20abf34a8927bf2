/*
 * A stamp records what the sender of a segment or a tail knew when it sent it. It follows the content, in
 * frames that zstd and lz4 skip.
 *
 * Uploads overlap, so a sender that dies leaves holes behind its newest objects. Only the sender knows which
 * segments were still in flight, and `whole_until` tells wal/timeline/gaps.h.
 *
 * An idle server writes no record that has a time. So only `finished` can prove that no commit is missing up
 * to a given moment.
 */
#pragma once

#include "archive/wal_objects.h"

/*
 * How many segments, counting the one the server asked for, are uploaded at once. Where a writer left no
 * record of what it had in flight, readers rely on the number, so it is part of the format.
 */
#define UPLOAD_AHEAD_WINDOW 8

#define STAMP_SIZE 64

/* Zero means unknown. WAL-G's objects give all zeros, and those of wal-c 0.1 give only `finished`. */
typedef struct {
    /* The sender had none of the timeline's WAL before this left to send. 0 if it could not tell. */
    lsn whole_until;
    bool unarchived;  /* a backup brought it from a server that does not archive */
    instant finished; /* when a primary finished the segment, by its own clock; 0 if unknown */
    bool has_clock_offset;
    int64_t clock_offset; /* the microseconds to add to the sender's clock to get the store's */
} wal_stamp;

/* For the segment at `path`, from its server's files. */
wal_stamp stamp_of_file(const char *path, const segment_header *header);

/* The other codecs allow nothing after the content. Their senders leave marks (archive/wal_marks.h). */
bool stamp_fits(codec c);
/* Appends STAMP_SIZE bytes, or none if the codec has no room for them. */
void stamp_append(const wal_stamp *stamp, codec c, buf *out);
/* Keeps the last `wanted` bytes of a stream in `end`. */
typedef struct {
    buf *end;
    size_t wanted;
} end_keeper;
sink end_keeper_sink(end_keeper *keeper);
/* From an object's last bytes, without encryption. ERR_CORRUPT if they hold a damaged stamp. */
MUST_USE err *stamp_parse(const buf *end, wal_stamp *out);

/*
 * Of a segment. It costs a listing and a short read, or a whole one if the archive has keys. Zeros if absent.
 */
MUST_USE err *stamp_read(archive *a, const char *name, wal_stamp *out);
/* Of any object in the archive's own store, whose stamp is followed by `following` bytes. */
MUST_USE err *stamp_read_object(archive *a, const char *key, uint64_t size, size_t following, wal_stamp *out);
