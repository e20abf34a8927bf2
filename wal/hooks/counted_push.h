/* archive_command's job, with the metrics that WAL-G sends for it. */
#pragma once

#include "base/statsd.h"
#include "wal/hooks/hooks.h"

static inline MUST_USE err *hook_push_counted(const worker_config *config, const char *path)
{
    double started = clock_elapsed();
    err *e = hook_push(config, path);
    if (e) {
        statsd_count_failed_upload();
        return e;
    }
    statsd_count_uploads(1);
    statsd_time_push(clock_elapsed() - started);
    return NULL;
}
