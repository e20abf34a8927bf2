/* The settings with which a restored directory recovers, and then lives as the cluster or as a copy. */
#pragma once

#include "postgres/limits.h"
#include "recovery/host/fit.h"
#include "recovery/plan/plan.h"

typedef enum { HOOKS_BOTH, HOOKS_FETCH_ONLY, HOOKS_NONE } hook_choice;

typedef struct {
    const archive *archive; /* that the server will use; may be NULL if it gets no hooks */
    const restore_request *request;
    const recovery_plan *plan; /* without a timeline, recovery follows the latest */
    const char *data_directory;
    bool keeps_timeline;    /* a standby must not turn to a newer one that the archive has */
    server_limits limits;   /* the highest known to lie on the way */
    bool moves_tablespaces; /* so that wal-fetch alters the records that create them */
    bool gap_after_target;  /* which a server that reads ahead can meet before it stops */
    hook_choice hooks;
    host_fit *fit; /* gets what the check against this host finds */
} recovery_setup;

/*
 * Does all that writing does, but in memory, and on the files that `source` gives by their relative paths.
 * Neither fails for what the check against this host refuses.
 */
MUST_USE err *recovery_config_preview(const recovery_setup *setup, conf_reader source);
/* Adds what does not come back to `notes`. */
MUST_USE err *recovery_config_write(const recovery_setup *setup, strings *notes);
/* What the check refuses now that the directory is complete, with the way on; NULL if nothing. */
MUST_USE err *recovery_config_late_refusal(const recovery_setup *setup);
/* The settings that hold only until promotion, as options for the server's command line. The caller frees
 * them. */
char *recovery_config_options(const recovery_setup *setup);
/* Raises the configured limits that are lower than these, and says whether there were any. */
MUST_USE err *recovery_config_raise_limits(const char *data_directory, const server_limits *limits,
                                           bool *raised);
