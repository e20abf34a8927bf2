/* Running a restored directory's recovery to its end. */
#pragma once

#include "backup/restore/plan.h"

#define STARTUP_LOG "log/startup.log"

typedef struct {
    archive *archive;
    const restore_request *request;
    const recovery_plan *plan;
    uint32_t segment_size;
    const char *data_directory;
    const char *programs;
} start_job;

/*
 * Returns once the server is promoted and, unless it is a copy, has archived its new timeline's history and
 * first segment. `*promoted` is that history; free it after a failure too.
 */
MUST_USE err *start_and_recover(const start_job *job, history *promoted);
