/* What `restore` is asked to do. */
#pragma once

#include "backup/unpack/destination.h"
#include "postgres/session.h"
#include "recovery/host/changes.h"
#include "wal/read/target.h"

typedef struct {
    const char *name, *value;
} forced_setting;

typedef struct {
    destination_request destination;
    strings only_databases; /* empty restores all */

    /* How far, and from where. */
    recovery_target target;
    unsigned timeline;  /* 0 picks one */
    const char *backup; /* NULL picks one */
    bool accept_gap;

    /* What it becomes. */
    bool as_copy, take_over, pause, standby;
    bool replace_primary;       /* it becomes the cluster even if a primary is alive */
    const char *primary, *slot; /* of a standby; may be NULL */
    bool follow_tail;           /* a standby also replays the open segment */
    const char *new_branch;     /* if not NULL, it is the server of a new branch with this name */

    const forced_setting *forced; /* ends with a NULL name; may be NULL */
    bool is_disposable;           /* the caller stops the server and removes the files, whatever happens */

    bool dry_run;
    bool for_patroni; /* which configures and starts the server */
    bool start;
    config_changes changes;
    const char *programs;         /* NULL searches */
    connection_config connection; /* the role and database with which to reach the started server */
    double wal_timeout;

    const buf *saved_settings;       /* a configuration file with which the hooks reach the archive */
    const strings *hidden_variables; /* would override that file, so the server must not inherit them */
} restore_request;

/* ERR_INVALID if it contradicts itself. */
MUST_USE err *restore_request_check(const restore_request *request);
/* A copy never writes to an archive. Anything else is the cluster, or the branch, of the one it writes to. */
bool restore_makes_copy(const restore_request *request);
/* Whether it succeeds an earlier primary, which only one server may. */
bool restore_contends(const restore_request *request);
