/* A data directory on this host as a source. */
#pragma once

#include "backup/source/source.h"

/* Is told, on any thread, how many bytes of each larger read were in the page cache before it. */
typedef struct {
    void (*see)(void *context, const char *path, uint64_t offset, size_t length, size_t cached);
    void *context;
} cache_watcher;

/* An open file stays readable if it is removed or replaced. Reading leaves the page cache as it was. The
 * source's `context` is a cache_watcher, or NULL. */
extern const source_driver local_driver;

/*
 * Adds all that the backup needs but pg_control, following links, and sorts the entries by path.
 * Call it only after the backup has started on the server.
 */
MUST_USE err *local_scan(source *s, const char *tablespace_folder);
