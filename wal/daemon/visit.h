/* A visit is one client's connection to the daemon's socket. This runs the hooks that it asks for. */
#pragma once

#include "wal/daemon/daemon.h"

/* What all visits share. */
typedef struct {
    worker_config hooks;
    const char *data_directory;
    daemon_counters *counters;
    pool *watchers; /* notice a client that hangs up; one thread for each visit */
    pthread_mutex_t fetching;
} daemon_host;

/* Answers requests until the client or the protocol ends the connection, and logs what fails. */
void daemon_visit(daemon_host *host, int connection);
