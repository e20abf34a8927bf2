/*
 * The resident worker keeps connections and credentials warm, uploads ready segments ahead of the archiver
 * and downloads segments ahead of recovery. It only speeds things up: whenever it does not deliver, the
 * hook does the job itself, and so reports errors itself too.
 */
#pragma once

#include "archive/archive.h"

typedef struct worker_config {
    const archive_config *archive;
    uint64_t settings_hash; /* hooks use only a worker whose settings are theirs */
    const strings *files;   /* of keys, credentials and certificates, whose contents count as settings */
    bool enabled;
    double idle_timeout;
    const char *runtime_directory;  /* for sockets; NULL is /tmp */
    const char *prefetch_directory; /* NULL picks one */
    /* For hooks that run in the worker's own process: connects to it. Otherwise NULL. */
    err *(*reach)(void *context, int *connection);
    void *reach_context;
    /* Has the mirrors caught up. It may fork, and is NULL where something else sees to that. */
    void (*start_keeper)(const struct worker_config *config, const char *data_directory);
} worker_config;

/* `settings_hash`, mixed with what `files` hold now. A resident process is outdated once this changes. */
MUST_USE err *worker_identity(const worker_config *config, uint64_t *identity);
