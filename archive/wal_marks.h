/*
 * Marks: facts about a place in the WAL that a listing of the WAL folder shows, so that readers learn them
 * with no request of their own. The key says all: SEGMENT.OFFSET.KIND. Since it begins with a segment's name,
 * every archiver may write it, and it expires with that segment, also under WAL-G's `delete`.
 */
#pragma once

#include "archive/archive.h"

typedef enum {
    MARK_WHOLE,   /* the sender had none of the timeline's WAL before this place left to send */
    MARK_MINIMAL, /* the record here sets wal_level = minimal */
} wal_mark_kind;

typedef struct {
    wal_mark_kind kind;
    wal_name segment;
    uint32_t offset;
    uint64_t size; /* from a listing */
} wal_mark;
typedef VEC(wal_mark) wal_marks;

/* `file` is what follows WAL_FOLDER in a key. False unless it is a mark's. */
bool wal_mark_parse(const char *file, wal_mark *out);
/* LSN_NEVER if no segment of this size has the place. */
lsn wal_mark_position(const wal_mark *mark, uint32_t segment_size);
/*
 * Succeeds if the mark is there already. A mark on WAL that a branch inherits goes to the ancestor that holds
 * that WAL.
 */
MUST_USE err *wal_mark_store(archive *a, wal_mark_kind kind, timeline_id timeline, lsn position,
                             uint32_t segment_size);
