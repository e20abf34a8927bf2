/* Running a restored directory's recovery as far as it is meant to go. */
#pragma once

#include "backup/unpack/selection.h"
#include "recovery/configure/recovery_config.h"

typedef struct {
    const recovery_setup *setup;
    uint32_t segment_size;
    const char *programs;
    const skipped_databases *skipped;
} start_job;

/*
 * Returns once a standby takes queries, a pause is reached, or the server is promoted and, unless it is a
 * copy, has archived its new timeline. `*promoted` is that timeline's history, if any; free it after a
 * failure too.
 */
MUST_USE err *start_and_recover(const start_job *job, history *promoted);
/*
 * Stops the server if `e` is a failure, since clients would take one that runs for a success, and returns
 * `e`. `start_and_recover` does so by itself.
 */
MUST_USE err *start_undo_on_failure(const start_job *job, err *e);
