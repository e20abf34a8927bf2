/*
 * Replaying CREATE TABLESPACE links to the path that the original server used, and on that server's host
 * the two would then share its files. So a restored server's segments pass through here.
 *
 * A tablespace goes where -T said; else, for the cluster itself, to its own path if that is free; else into
 * the data directory. To move it, we make its place ourselves and blank the path in the server's copy of the
 * record, which replay takes for a tablespace that needs no link.
 *
 * Inside the data directory it is a plain folder of pg_tblspc, which survives a move of the directory. That
 * takes allow_in_place_tablespaces, and a server without it gets a link to REDIRECTED_TABLESPACES.
 */
#pragma once

#include "postgres/lsn.h"

/* Inside the data directory. */
#define REDIRECTED_TABLESPACES "wal-c.tablespaces"

/* What else the guard has seen, which spares wal/hooks/unreplayable.h a second reading. */
typedef struct {
    bool was_read;
    lsn minimal;         /* the first record after the backup that sets wal_level = minimal; 0 if none does */
    bool is_past_target; /* that record is */
    bool creates_tablespace;
} guard_reading;

/* `fd` is the segment on its way to `destination`. Acts only in a directory that `restore` made. */
MUST_USE err *tablespace_guard(int fd, const char *name, const char *destination, guard_reading *seen);
/*
 * After recovery has asked for `name`. A standby that has not got it turns to pg_wal and to its primary, so
 * behind a fence (postgres/tablespace_fence.h) this guards what it has streamed of that segment.
 */
MUST_USE err *tablespace_guard_streamed(const char *data_directory, const char *name, bool was_found);
/* The restore_command of a standby that has no archive, which does only that. The caller frees it. */
char *tablespace_guard_command(void);
/* Whether that release of PostgreSQL knows allow_in_place_tablespaces. */
bool tablespaces_can_be_in_place(int server_version);
