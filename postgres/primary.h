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
 * Opens a replication connection, checks that it leads to this cluster, reads its limits, and proves that
 * the slot, if one is named, exists or can be made. ERR_TRANSIENT if it cannot connect.
 */
MUST_USE err *primary_prepare(const char *given, uint64_t system_id, const char *slot, server_limits *limits);

/* The physical slot may exist already. */
MUST_USE err *primary_create_slot(const char *given, const char *slot, bool *was_made);
/* ERR_CONFLICT if it is in use. */
MUST_USE err *primary_drop_slot(const char *given, const char *slot);
#define SLOT_DROPPED_NOTICE                                                                                  \
    "dropped the new slot \"%s\", which would hold WAL for ever; the same command with --delta makes it "    \
    "again"

/* Whether a server is up at that address, even one that is still starting. Needs no login. */
bool primary_answers(const char *conninfo);
