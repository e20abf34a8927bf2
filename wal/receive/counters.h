/* What a receiver has done since it started. It writes them, and any thread may read them at any time. */
#pragma once

#include <stdatomic.h>

#include "base/clock.h"
#include "postgres/lsn.h"

typedef struct {
    atomic_bool streaming;
    _Atomic timeline_id timeline;
    _Atomic lsn server;   /* how far the server last said that it could send */
    _Atomic lsn received; /* how far it has sent */
    _Atomic lsn stored;   /* how far the archive holds it without a hole; this is what the server is told */
    _Atomic instant unstored_since; /* when the oldest WAL beyond `stored` arrived; 0 if there is none */

    _Atomic uint64_t segments, tails, bytes; /* stored, and their compressed size */
    _Atomic uint64_t hedges;                 /* uploads sent again because the first request was slow */
    _Atomic uint64_t store_failures;         /* uploads that ran out of retries and were begun anew */
    _Atomic uint64_t stream_failures;        /* connections that were lost, or could not be made */
    _Atomic uint64_t gaps;                   /* times that it went on past WAL which is lost */
} receive_counters;
