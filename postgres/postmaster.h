/* Whether a server runs in a data directory, and where it listens. */
#pragma once

#include <sys/types.h>

#include "base/units.h"

/* What postmaster.pid says. */
typedef struct {
    pid_t pid;          /* 0 if there is no such file */
    int64_t started_at; /* seconds since 1970 */
    label port;
    char host[256]; /* its first socket directory, or else its first address */
    bool ready;     /* it accepts connections */
} postmaster;

postmaster postmaster_of(const char *data_directory);
bool server_is_running(const char *data_directory);
/* It is running, and is neither a standby nor recovering from an archive. */
bool server_runs_as_primary(const char *data_directory);
