/* Proving that WAL gets from the server into the archive and back, and saying what is at risk. */
#pragma once

#include "postgres/session.h"
#include "wal/archive.h"

typedef enum { CHECK_OK, CHECK_WARNING } check_status;

typedef struct {
    connection_config connection;
    const char *data_directory; /* helps to find the server; may be NULL */
    bool store_only;
    double wal_timeout;
    /* Called as each step passes. */
    void (*report)(void *context, check_status status, const char *step, const char *finding);
    void *context;
} check_request;

/* Negative where unknown or unbounded. */
typedef struct {
    double seconds_at_risk;
    double pg_wal_lasts_seconds;
} check_result;

/* Stops at the first step that fails. */
MUST_USE err *check_archiving(archive *a, const check_request *request, check_result *out);
