/* Proving that WAL gets from the server into the archive and back, and saying what is at risk. */
#pragma once

#include "upkeep/health/health.h"

typedef struct {
    health_request health; /* its data directory helps to find the server */
    bool store_only;
    /* Called after each step, and for each condition of health that could be judged. `advice` may be NULL. */
    void (*report)(void *context, health_state state, const char *step, const char *finding,
                   const char *advice);
    void *context;
} check_request;

typedef struct {
    /* Negative where unknown or unbounded. */
    double seconds_at_risk;
    double pg_wal_lasts_seconds;
    conditions conditions; /* empty if it did not get as far */
} check_result;

/*
 * Stops at the first step that fails, but judges health all the same once it has reached the server. A
 * condition that has failed is an error too. Free `out->conditions` in either case.
 */
MUST_USE err *check_archiving(archive *a, const check_request *request, check_result *out);
