/*
 * Keeps a restored server from sharing a tablespace with the server that it came from.
 *
 * Replaying CREATE TABLESPACE links to the path that the original server used, and on the same host the two
 * would then write the same files. So each segment passes through here before it is replayed.
 *
 * A tablespace goes where -T said. Otherwise it keeps its path, if this server is the cluster itself and the
 * path is free. Otherwise it goes into the data directory. To move it, we make its folder and link ourselves,
 * and blank the path in the server's copy of the record. Replay takes that for a tablespace that needs no
 * link.
 *
 * Inside the data directory it is a plain folder of pg_tblspc, which survives a move of the directory. That
 * needs allow_in_place_tablespaces; a server without it gets a link into REDIRECTED_TABLESPACES.
 */
#pragma once

#include "postgres/lsn.h"

/* Inside the data directory. */
#define REDIRECTED_TABLESPACES "wal-c.tablespaces"

/* What else the guard has seen, which spares wal/hooks/unreplayable.h a second reading. */
typedef struct {
    bool was_read;
    lsn minimal;         /* the first record after the backup that sets wal_level = minimal; 0 if none does */
    bool is_past_target; /* that record lies beyond the recovery's target */
    bool creates_tablespace;
} guard_reading;

/* `fd` is the segment on its way to `destination`. Acts only in a directory that `restore` made. */
MUST_USE err *tablespace_guard(int fd, const char *name, const char *destination, guard_reading *seen);
/*
 * Call it after recovery has asked for `name`. A standby that did not get the segment reads it from pg_wal or
 * streams it. If a fence stands (postgres/tablespace_fence.h), this guards the segment in pg_wal.
 */
MUST_USE err *tablespace_guard_streamed(const char *data_directory, const char *name, bool was_found);
/* The restore_command for a standby with no archive, which only guards streamed WAL. The caller frees it. */
char *tablespace_guard_command(void);
/* Whether that release of PostgreSQL knows allow_in_place_tablespaces. */
bool tablespaces_can_be_in_place(int server_version);
