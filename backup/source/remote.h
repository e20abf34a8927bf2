/* A live server, read over SQL, as a source. */
#pragma once

#include "backup/source/connection_pool.h"
#include "backup/source/source.h"
#include "postgres/replication.h"

/* The ways in which a server lets us read it. */
typedef struct {
    session *sql;           /* NULL if the role cannot log in to a database */
    replication *walsender; /* NULL unless it was asked for, or is the only way */
    err *obstacle; /* why files cannot be read over SQL, with the remedy as its hint; NULL if they can */
    const session *first; /* of the two, the one that followed the user's own settings */
} remote_access;

/* Fails unless the files can be read in one way or the other. Free `out` after a failure too. */
MUST_USE err *remote_access_open(const connection_config *config, bool needs_replication, remote_access *out);
/* Warns that only one stream can be used, and says how to allow many connections. */
void remote_access_advise(const remote_access *access);
void remote_access_free(remote_access *access);
/* A server behind a relay on this host counts as well. */
bool remote_is_on_this_host(const session *s);

/*
 * Makes `s` read through `connections`, which must outlive it. Its root is the server's own path. An
 * unfinished directory is refused.
 */
MUST_USE err *remote_source_init(source *s, session *server, connection_pool *connections);
/* Like `local_scan`. */
MUST_USE err *remote_scan(source *s, const char *tablespace_folder);
/*
 * Whether the file can be read in independent ranges up to its listed size, because replay repairs whatever
 * changes meanwhile. The server replaces its other files whole, so `source_open` reads a small one in one
 * query.
 */
bool remote_reads_by_range(const source_entry *entry);
