/* The slices that one connection fetches with one query, and what is done with each. */
#pragma once

#include "backup/source/page_check.h"
#include "backup/source/remote.h"
#include "backup/unpack/output.h"
#include "base/progress.h"
#include "base/throttle.h"

typedef struct {
    const source *files;
    connection_pool *connections;
    const char *root;
    bool reuses; /* the directory has files already, whose pages are kept where they equal the server's */
    page_checker *checker;
    throttle rate;

    /* While it runs. */
    output_set *outputs;
    progress *progress;
    atomic_uint_least64_t transferred;
    atomic_uint_least64_t work; /* bytes dealt with, and some for each slice, since small files cost too */
} copy_job;

typedef struct {
    const source_entry *entry;
    output *out; /* held for this slice; NULL for a file that is read whole */
    uint64_t offset;
    size_t length;
    size_t held;   /* how much of it the old file has */
    bool in_doubt; /* a page failed its check, perhaps only because it was being written */
} copy_slice;

#define BATCH_SLICES 128

/* Copies at most BATCH_SLICES, and always releases their outputs. `scratch` has RANGE_SIZE bytes. */
MUST_USE err *batch_copy(copy_job *job, copy_slice *slices, size_t count, uint8_t *scratch);
