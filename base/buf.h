/* A growable run of bytes. All zeros is empty. A NUL follows the content, so it can serve as text. */
#pragma once

#include <sys/uio.h>

#include "base/err.h"

typedef struct {
    char *data;
    size_t length, capacity;
} buf;

void buf_append(buf *b, const void *data, size_t length);
void buf_puts(buf *b, const char *text);
void buf_putc(buf *b, char c);
void buf_printf(buf *b, const char *format, ...) PRINTF_LIKE(2, 3);
/* Lengthens the content by `length` bytes, which the caller fills in. */
void *buf_extend(buf *b, size_t length);
void buf_truncate(buf *b, size_t length);
/* Never NULL. */
const char *buf_text(const buf *b);
/* Hands the content to the caller, never as NULL, and leaves the buffer empty. */
char *buf_take(buf *b);
void buf_free(buf *b);
#define AUTO_BUF __attribute__((cleanup(buf_free)))

uint64_t buffers_length(const struct iovec *buffers, size_t count);

/* Receives the bytes of a stream in order. An error ends the stream and is passed on to its owner. */
typedef struct {
    err *(*write)(void *context, const void *data, size_t length);
    void *context;
} sink;

static inline MUST_USE err *sink_write(sink s, const void *data, size_t length)
{
    return s.write(s.context, data, length);
}

MUST_USE err *sink_write_zeros(sink s, uint64_t length);

/* Passes the first `kept` bytes of a stream on, and drops the rest. */
typedef struct {
    sink out; /* not used if `kept` is 0 */
    uint64_t kept;
} trimmer;
sink trimmer_sink(trimmer *t);

/* Passes the first `kept` bytes of a stream on, and zeros in place of the rest. */
typedef struct {
    sink out;
    uint64_t kept;
} blanker;
sink blanker_sink(blanker *b);

/* Collects a stream in `into`, and fails with ERR_CORRUPT rather than grow it past `limit`. */
typedef struct {
    buf *into;
    size_t limit;
} collector;
sink collector_sink(collector *c);
