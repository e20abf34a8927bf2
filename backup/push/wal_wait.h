/* Waiting for a server's archiver to bring WAL into this archive. */
#pragma once

#include "archive/archive.h"
#include "backup/source/source.h"
#include "postgres/history.h"
#include "postgres/session.h"

typedef struct {
    archive *archive;
    session *server;            /* for its archiver's statistics; may be NULL */
    const char *data_directory; /* NULL if it is on another host */
    bool is_standby;
    const history *history;
    uint32_t segment_size;
    double timeout;              /* seconds without progress */
    const source *distant_files; /* shows pg_wal where there is no data directory; may be NULL */
    double limit;                /* seconds in all; 0 is none */
    const session *walsender;    /* where there is no `server`: to connect beside; may be NULL */
} wal_wait;

/*
 * Returns once the archive has all WAL from `from` up to `until`. A failure says why it has not. A standby
 * cannot finish a segment, and a quiet primary may not for hours, so one that is still open is stored as
 * tails.
 */
MUST_USE err *wal_wait_for(const wal_wait *wait, lsn from, lsn until);
