/* Streams a server's WAL on a background thread, across timeline switches, while a copy of it is made. */
#pragma once

#include "base/task.h"
#include "postgres/replication.h"

/* Called on the stream's thread. They may block for long: the connection is kept alive meanwhile. */
typedef struct {
    /*
     * Each timeline starts at the start of a segment and has no gaps, and no call crosses a segment's end.
     * The last segment of each is left unfinished, and some WAL may come from beyond the end asked for.
     */
    err *(*write)(void *context, timeline_id timeline, lsn position, const void *data, size_t length);
    /* The history file of each timeline above 1, before any of its WAL. */
    err *(*history)(void *context, timeline_id timeline, const buf *content);
    /* The timeline is over, and what it had beyond `fork` is dead. May be NULL. */
    err *(*timeline_ended)(void *context, timeline_id timeline, lsn fork);
    void *context;
} wal_consumer;

typedef struct wal_stream wal_stream;

/*
 * Connects beside `server` and makes the server hold its WAL, so call it before the backup starts. A NULL
 * `slot` makes a temporary one; another must exist.
 */
MUST_USE err *wal_stream_open(const session *server, const char *slot, wal_stream **out);
const server_identity *wal_stream_identity(const wal_stream *s);
/* Streams from the start of the segment that holds `from`. A failure fails `group`, which cancels it too. */
void wal_stream_start(wal_stream *s, timeline_id timeline, lsn from, wal_consumer consumer,
                      task_group *group);
/*
 * Waits until the consumer has had all WAL before `end`, on `timeline` or a later one, and is called no more.
 * ERR_CANCELLED if the group has failed.
 */
MUST_USE err *wal_stream_finish(wal_stream *s, timeline_id timeline, lsn end);
/*
 * After `wal_stream_finish`, keeps the slot until the stream is closed. Otherwise the server drops the silent
 * connection after wal_sender_timeout, and a temporary slot with it.
 */
MUST_USE err *wal_stream_rest(wal_stream *s);
/* Stops at once and lets go of the slot. Call it before the group ends. Accepts NULL. */
void wal_stream_close(wal_stream *s);
