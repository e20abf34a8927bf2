/* What is known of a new server and its recovery while it is being made, by a restore or by a clone. */
#pragma once

#include "postgres/limits.h"
#include "recovery/host/fit.h"
#include "recovery/plan/plan.h"

typedef enum { HOOKS_BOTH, HOOKS_FETCH_ONLY, HOOKS_NONE } hook_choice;

typedef struct {
    const new_server *server;
    const recovery_plan *plan; /* without a timeline, recovery follows the latest */
    const char *data_directory;
    archive *archive; /* that it uses, or that a copy must not write to; may be NULL if it gets no hooks */
    hook_choice hooks;
    bool beside_source;     /* the server that its files come from ran on this host */
    bool keeps_timeline;    /* a standby must not turn to a newer one that the archive has */
    bool moves_tablespaces; /* so wal-fetch alters the records that create them */
    server_limits limits;   /* the highest that replay is known to meet */
    host_fit *fit;          /* gets what the check against this host finds */
} recovery_setup;

/*
 * Begins the check against this host. `host` gives what depends on the source: the version, the programs if
 * they have been found, the old directory and the skipped databases. Free the `fit` after a failure too.
 */
MUST_USE err *recovery_setup_begin_check(const recovery_setup *setup, host_request host);
/* Once the files are written: takes the limits from their pg_control, and notes where tablespaces went. */
MUST_USE err *recovery_setup_take_files(recovery_setup *setup, const destination *d);
/* Writes the role file. Without an archive, it serves only to place the tablespaces that WAL creates. */
MUST_USE err *recovery_setup_write_role(const recovery_setup *setup, const destination *d,
                                        const char *tablespace_folder);
