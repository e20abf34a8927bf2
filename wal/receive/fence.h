/*
 * Keeps a receiver from acknowledging commits of a primary that has been replaced.
 *
 * After each upload the receiver looks for the next term, and only then counts the upload as stored. A
 * contender takes its term before it looks for the last of the WAL, so it finds whatever was acknowledged.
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

/* Looks for the first time, which covers what earlier receivers have stored. */
MUST_USE err *primary_fence_begin(archive *a, timeline_id timeline, primary_fence *out);
/* One read, unless there is a new term. Any number of threads may call it. */
MUST_USE err *primary_fence_check(primary_fence *f);
