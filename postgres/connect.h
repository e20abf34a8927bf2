/*
 * Connecting in a way that can be cancelled. Only libpq's blocking call applies the timeout to each host in
 * turn, so it runs on a thread that can be abandoned.
 */
#pragma once

#include "base/err.h"
#include "postgres/libpq.h"

typedef struct connect_attempt connect_attempt;

connect_attempt *connect_attempt_new(void);
/* Adds a parameter for PQconnectdbParams, which ignores one whose value is NULL. Both are copied. */
void connect_attempt_set(connect_attempt *a, const char *key, const char *value);
/* Takes over the attempt. A refused connection is no error here: PQstatus of `*out` tells. */
MUST_USE err *connect_attempt_run(connect_attempt *a, PGconn **out);
