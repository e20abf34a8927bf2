/* Running the hooks for one client of the daemon's socket. */
#pragma once

#include "wal/daemon/daemon.h"

/* What all visits share. */
typedef struct {
    worker_config hooks;
    const char *data_directory;
    daemon_counters *counters;
    pool *watchers; /* with a thread for each visit at once */
    pthread_mutex_t fetching;
} daemon_host;

/* Answers requests until the client or the protocol ends the connection, and logs what fails. */
void daemon_visit(daemon_host *host, int connection);
