/* Passes the first `kept` bytes of a stream on, and drops the rest. */
#pragma once

#include "base/buf.h"

typedef struct {
    sink out; /* not used if `kept` is 0 */
    uint64_t kept;
} trimmer;

static inline err *trimmer_write(void *context, const void *data, size_t length)
{
    trimmer *t = context;
    size_t passed = MIN(length, t->kept);
    t->kept -= passed;
    return passed > 0 ? sink_write(t->out, data, passed) : NULL;
}

static inline sink trimmer_sink(trimmer *t)
{
    return (sink){trimmer_write, t};
}
