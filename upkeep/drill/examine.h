/* Checking the server that a drill has restored. */
#pragma once

#include "recovery/scratch/scratch.h"

typedef struct {
    scratch *server;
    const char *database; /* for the queries; NULL is the default one */
    const strings *queries;
    unsigned jobs;
} drill_checks;

/* Checks every database, and then runs the queries. One fails with an error, or a first value of false. */
MUST_USE err *examine_server(const drill_checks *what);
