/* One stream of WAL: cutting it into tails and segments, and telling the server what is stored. */
#pragma once

#include "wal/receive/fence.h"
#include "wal/receive/receive.h"
#include "wal/receive/resume.h"

typedef struct {
    err *lost;    /* why the stream broke, for the caller to free; NULL if its timeline ended */
    lsn received; /* how far it got */
} stream_end;

/*
 * Returns once the stream is over and all that it brought is stored. A broken connection is no error, but is
 * put in `out`. `fence` is NULL if no commit can wait for this stream.
 */
MUST_USE err *stream_run(archive *a, const receive_request *request, const wal_sender *sender,
                         const resume_point *point, primary_fence *fence, receive_counters *counters,
                         stream_end *out);
