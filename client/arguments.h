/* wal-c-client's command line, which is that of WAL-G's client. */
#pragma once

#include <stdbool.h>

typedef struct {
    const char *socket;
    bool pushes; /* false for an unknown command too, so that it fails as hard as a fetch */
    const char *name, *destination;
    double timeout, connection_timeout; /* seconds */
    const char **passed_on;             /* NULL-terminated options for wal-c; needs room for `argc` */
    bool needs_wal_c;                   /* one of them cannot be sent to a daemon */
} arguments;

/* NULL, or what is wrong. `out` then has what was understood. */
const char *arguments_parse(int argc, char **argv, arguments *out);
