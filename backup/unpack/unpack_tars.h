/* Writes the files of a chain that has no frames: its full backup, and then each delta over it. */
#pragma once

#include "backup/tar_stream/tar_chain.h"
#include "backup/unpack/unpack.h"

typedef struct {
    tar_chain *chain;
    const char *root;
    /*
     * As `destination_place`, and called once for each path, after its directory, by one thread at a time.
     * Increments go to the same path below `root`, unless the file was given no place.
     */
    err *(*place)(void *context, const index_entry *entry, char **path);
    void *context;
    const skipped_databases *skipped;
} tar_unpack_job;

/* On success every file is written and synced, and checked as far as its backup allows. */
MUST_USE err *unpack_tars(const tar_unpack_job *job, unpack_totals *totals);
