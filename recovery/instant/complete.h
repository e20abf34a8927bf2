/* Waiting for an unfinished directory to become whole, which is all of `wal-c fill`. */
#pragma once

#include "base/err.h"

typedef struct {
    const char *data_directory;
    bool was_moved;    /* while its server was stopped, so a copy of the map may count as the original */
    bool ignore_space; /* for a thin copy */
    /* Runs before anything else is changed, if the directory is unfinished. May be NULL. */
    err *(*change_settings)(void *context, const char *data_directory);
    void *context;
} fill_order;

/*
 * Turns on the background fill of a thin copy, and keeps a filler running whether or not the server is.
 * It waits out an outage, and fails on a problem that cannot pass. `*fetched` is what was missing.
 */
MUST_USE err *fill_complete(const fill_order *order, uint64_t *fetched);
