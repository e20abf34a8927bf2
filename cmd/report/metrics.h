/* Figures in Prometheus's text format, printed once or served by --metrics. */
#pragma once

#include "cmd/cli/command.h"
#include "upkeep/health/health.h"

typedef struct {
    buf *text;
    const archive_config *archive; /* labels every sample */
} metrics_page;

/* The name gets the prefix "wal_c_". One that ends in "_total" is a counter, and any other a gauge. */
void metric(metrics_page *page, const char *name, double value, const char *help);
void metric_of_verdict(metrics_page *page, bool is_healthy);
/* Nothing unless a directory is named. */
void metrics_of_fill(metrics_page *page, const fill_view *fill);
void metrics_of_conditions(metrics_page *page, const conditions *all);
/* The conditions and the archive's figures. */
void metrics_of_health(metrics_page *page, const archive_health *health);

#define METRICS_OPTION(offset)                                                                               \
    {                                                                                                        \
        "metrics", 0, OPTION_TEXT, offset, .value = "HOST:PORT",                                             \
                                           .help = "serve Prometheus metrics at /metrics"                    \
    }

/* A long-running command. */
typedef struct {
    const char *address; /* NULL serves nothing */
    err *(*run)(invocation *call);
    /* Adds the command's own figures from its arguments, on other threads. */
    void (*describe)(metrics_page *page, const void *arguments);
} metered_job;

MUST_USE err *metrics_serve_during(invocation *call, const metered_job *job);
