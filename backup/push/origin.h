/*
 * The server that a backup is taken of, and the way in which its files are read.
 *
 * There are three ways, in order of preference: its data directory on this host, SQL over many connections,
 * and one BASE_BACKUP stream. These functions hide the differences. A stream gives its files once and in its
 * own order, so it allows neither incrementals nor resuming.
 */
#pragma once

#include "backup/source/remote.h"
#include "backup/source/stream.h"

typedef struct {
    const char *data_directory;   /* the server must run there; may be NULL */
    const char *likely_directory; /* otherwise tried first, as PGDATA is; may be NULL */
    const char *settings_path;    /* holds secrets, so it is left out; may be NULL */
    connection_config connection;
} origin_request;

/* NULL if the server can only be read through its connections. */
static inline const char *origin_request_directory(const origin_request *request)
{
    return request->data_directory ? request->data_directory : request->likely_directory;
}

typedef enum { ORIGIN_LOCAL, ORIGIN_SQL, ORIGIN_STREAM } origin_kind;

typedef struct {
    origin_kind kind;
    session *server; /* NULL if the role has only its stream */
    int version;
    bool is_standby, archives;
    char *host;
    control cluster; /* of a stream, only the identity is known until its end */
    source files;    /* a stream's are listed as they pass */
    backup_mode mode;

    remote_access access;
    connection_pool *connections;
    stream_source stream;
} origin;

/* Fails if the server must not write to this archive. `out` must not move. Free it after a failure too. */
MUST_USE err *origin_open(archive *a, const origin_request *request, origin *out);
MUST_USE err *origin_start(origin *o, bool fast_checkpoint);
/* Ends a backup that will not be taken after all, and says how far a standby has got; else LSN_NEVER. */
MUST_USE err *origin_abandon(origin *o, lsn *replayed);
/* The caller frees it. */
char *origin_tablespace_folder(const origin *o);
/* Lists the files, or a stream's tablespaces. */
MUST_USE err *origin_scan(origin *o);
/* Fails if the backup can no longer succeed. One thread at a time may call it while others read files. */
MUST_USE err *origin_check(origin *o);
/* Once all files are read. Gives the pg_control that belongs to them. */
MUST_USE err *origin_stop(origin *o, buf *control_bytes);
/* Appends a timeline's history file, if the server has it. Not while a stream runs. */
MUST_USE err *origin_history(origin *o, timeline_id id, buf *text);
/* Stores that history file in the archive. Not while a stream runs. */
MUST_USE err *origin_archive_history(origin *o, archive *a, timeline_id id);
void origin_free(origin *o);
