/* Asking a running server how long ago the first commit beyond some position was. */
#pragma once

#include "postgres/history.h"
#include "postgres/replication.h"

/*
 * Streams WAL without a slot, and reports nothing as flushed. `*seconds` is by the server's clock, and 0 if
 * no commit lies between `position` and `server->flushed`. ERR_NOT_FOUND if the server has removed that WAL,
 * and ERR_TRANSIENT if too much of it has no commit. Afterwards `walsender` can only be closed.
 */
MUST_USE err *commit_age_beyond(replication *walsender, const server_identity *server, const history *h,
                                lsn position, double *seconds);
