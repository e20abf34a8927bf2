/* Ending a running server's recovery without dropping anything that the archive holds. */
#pragma once

#include "postgres/session.h"
#include "wal/read/replay.h"

typedef struct {
    const char *data_directory;
    connection_config connection;
    double wal_timeout;
    unsigned timeline;    /* whose WAL it must have; 0 is the cluster's */
    bool force;           /* promote without proving that it has */
    bool replace_primary; /* promote even if a primary is alive */
} promote_request;

typedef struct {
    timeline_id timeline;
    lsn fork;
    instant last_commit; /* 0 if none was replayed */
    lsn last_commit_lsn; /* 0 if the archive does not show it */
    bool archives;
} promote_result;

/* For a standby, or a recovery that is paused at its target. */
MUST_USE err *promote(archive *a, const promote_request *request, promote_result *out);
