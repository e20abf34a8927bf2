/* Streaming a server's WAL into the archive: whole segments, and tails of the one that is open. */
#pragma once

#include "archive/archive.h"
#include "postgres/session.h"
#include "wal/receive/counters.h"

typedef struct {
    connection_config connection;
    const char *slot;
    bool synchronous; /* store WAL as soon as it arrives */
    double interval;  /* otherwise, the seconds between tails */
    uint64_t memory;  /* for compressed WAL on its way; 0 takes a default */
    bool accept_gap;
} receive_request;

/*
 * Runs until the process is interrupted, which is success. Once it has reached the server, it outlasts
 * outages of both sides, and fails only where going on could harm the archive or cannot help.
 * `counters` must start as zeros.
 */
MUST_USE err *wal_receive(archive *a, const receive_request *request, receive_counters *counters);
