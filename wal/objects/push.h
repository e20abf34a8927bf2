/* Storing a file that the server offers for archiving. */
#pragma once

#include "archive/fan_out.h"
#include "base/hash.h"

typedef enum {
    /* The server has asked for it, through archive_command. */
    PUSH_OFFERED,
    /* The server has not asked yet, so it may recycle the file: it counts only while marked ready. */
    PUSH_AHEAD,
    /* Likewise, but it stores nothing: ERR_NOT_FOUND unless another writer, such as a receiver, has. */
    PUSH_CONFIRM,
} push_mode;

typedef struct {
    digest content;
    bool created; /* false if every archive had it already */
    archive_set holders;
    /* The segment's start, if its stamp does not say that all WAL before it is stored; else 0. */
    lsn unmarked_start;
    archive_set unmarked; /* in which that is so */
    uint32_t segment_size;
} push_outcome;

/*
 * Succeeds once the archive or a mirror (archive/fan_out.h) durably holds the file's WAL, from this call or
 * an earlier one. It never overwrites: other WAL under the same name is ERR_CONFLICT. `outcome` may be NULL.
 * A backup history file that is unfit to store, or conflicts, is passed over with a warning.
 * Must not be called on one of the engine's threads.
 */
MUST_USE err *wal_push(archive *a, const char *path, push_mode mode, push_outcome *outcome);

/*
 * Call it once the server has offered the segment. If `outcome` has an `unmarked_start`, and no earlier
 * segment is still waiting, it stores a mark (archive/wal_marks.h) that says so. A failure is only logged.
 */
void wal_push_mark_whole(const char *path, const push_outcome *outcome);

/* What `wal_push` gives as `content`. */
MUST_USE err *wal_file_digest(const char *path, digest *content);
