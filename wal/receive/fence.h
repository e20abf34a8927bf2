/*
 * Keeps a receiver from acknowledging the commits of a primary that has been replaced.
 *
 * After each upload the receiver checks for a new term, and only then counts the upload as stored. A server
 * that takes over does the reverse: it takes its term, and then looks for the last WAL (wal/writer/claim.h).
 * So either the receiver sees the term and acknowledges nothing, or the new server sees the upload.
 */
#pragma once

#include <stdatomic.h>

#include "archive/terms.h"

typedef struct {
    archive *archive;
    timeline_id timeline; /* the server's own */
    _Atomic uint64_t last_term;
    _Atomic double read_at; /* when all the terms were last read, by `clock_elapsed` */
    atomic_bool is_closed;  /* nothing may be acknowledged */
    pthread_mutex_t reading;
} primary_fence;

/* Makes the first check, which also covers the WAL that earlier receivers stored. */
MUST_USE err *primary_fence_begin(archive *a, timeline_id timeline, primary_fence *out);
/* One read, unless there is a new term. Any number of threads may call it. */
MUST_USE err *primary_fence_check(primary_fence *f);
