/* Checking the server that a drill has restored. */
#pragma once

#include "base/mem.h"
#include "postgres/session.h"

typedef struct {
    const char *data_directory; /* of a running server that trusts local connections */
    const char *programs;
    const char *user;     /* a role to try if the files show no superuser; may be NULL */
    const char *database; /* for the queries; NULL is the default one */
    const strings *queries;
    unsigned jobs;
} drill_checks;

/* Checks every database, and then runs the queries. One fails with an error, or a first value of false. */
MUST_USE err *examine_server(const drill_checks *what);
