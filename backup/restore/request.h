/* What `restore` is asked to do. */
#pragma once

#include "backup/restore/destination.h"
#include "postgres/session.h"

typedef struct {
    destination_request destination;
    const char *backup; /* NULL picks one */
    bool as_copy;
    bool accept_gap;

    bool start;
    unsigned listen_port;         /* 0 keeps the backed-up one */
    const char *programs;         /* NULL searches */
    connection_config connection; /* the role and database with which to reach the started server */
    double wal_timeout;

    const buf *saved_settings;       /* a configuration file with which the hooks reach the archive */
    const strings *hidden_variables; /* would override that file, so the server must not inherit them */
} restore_request;
