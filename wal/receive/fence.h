/*
 * Keeps a receiver from acknowledging the commits of a primary that has been replaced.
 *
 * After each upload the receiver checks for a new term, and only then counts the upload as stored. A server
 * that takes over does the reverse: it takes its term, and then looks for the last WAL (wal/writer/claim.h).
 * So either the receiver sees the term and acknowledges nothing, or the new server sees the upload.
 *
 * With mirrors the same holds for each archive by itself. The receiver looks in the archive that it has
 * stored in, and a contender puts its term into all of them before it lists any. So no archive has to answer
 * for another that is down.
 */
#pragma once

#include <stdatomic.h>

#include "archive/fan_out.h"
#include "archive/terms.h"

/* What one archive's terms say. */
typedef struct {
    archive *archive;
    _Atomic uint64_t last_term;
    _Atomic size_t listed;  /* how many terms and splits a mirror had before they were last read */
    _Atomic double read_at; /* when all the terms were last read, by `clock_elapsed`; 0 if never */
    pthread_mutex_t reading;
    /* Under the fence's lock. */
    uint64_t deciding_term; /* the last deliberate one */
    bool closes;
} fence_view;

typedef struct {
    timeline_id timeline;  /* the server's own */
    atomic_bool is_closed; /* nothing may be acknowledged */
    pthread_mutex_t lock;
    VEC(fence_view *) views;
} primary_fence;

/* `f` is all zeros, or has been used before. It knows of no term until it is checked. */
void primary_fence_reset(primary_fence *f, timeline_id timeline);
/*
 * One request to this archive, unless there is a new term. The first check also covers the WAL that earlier
 * receivers stored there. Any number of threads may call it.
 */
MUST_USE err *primary_fence_check(primary_fence *f, archive *a);
void primary_fence_free(primary_fence *f);
