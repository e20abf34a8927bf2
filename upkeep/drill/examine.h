/* Checking the server that a drill has restored. */
#pragma once

#include "base/mem.h"
#include "postgres/session.h"

typedef struct {
    const char *data_directory; /* of a running server that trusts local connections */
    const char *programs;
    const char *user;     /* any role that can log in; NULL guesses */
    const char *database; /* for the queries; NULL is "postgres" */
    const strings *queries;
    unsigned jobs;
} examination;

/* Checks every database, and then runs the queries. One fails with an error, or a first value of false. */
MUST_USE err *examine_server(const examination *what);
