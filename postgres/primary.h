/* The primary that a new standby will stream from. */
#pragma once

#include "base/buf.h"
#include "postgres/limits.h"
#include "postgres/replication.h"

/*
 * Rewrites a connection string or URI for primary_conninfo, adding what the PG* variables say. A password is
 * moved to `password_line`, a line for `password_file`, which the result then names. A bare
 * [USER@]HOST[:PORT] will do too.
 */
MUST_USE err *primary_conninfo_prepare(const char *given, const char *password_file, buf *conninfo,
                                       buf *password_line);

/*
 * Opens a replication connection, checks that it leads to this cluster, reads its limits, and creates the
 * physical slot, if one is named and does not exist. ERR_TRANSIENT if it cannot connect.
 */
MUST_USE err *primary_prepare(const char *given, uint64_t system_id, const char *slot, server_limits *limits);

/* Whether a server is up at that address, even one that is still starting. Needs no login. */
bool primary_answers(const char *conninfo);
