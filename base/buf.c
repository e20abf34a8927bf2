#include "base/buf.h"

#include <string.h>

#include "base/mem.h"

void *buf_extend(buf *b, size_t length)
{
    size_t start = b->length;
    if (!b->data || start + length >= b->capacity) {
        b->capacity = MAX(start + length + 1, MAX(b->capacity * 2, 64));
        b->data = mem_resize(b->data, b->capacity);
    }
    b->length = start + length;
    b->data[b->length] = '\0';
    return b->data + start;
}

void buf_append(buf *b, const void *data, size_t length)
{
    if (length > 0)
        memcpy(buf_extend(b, length), data, length);
}

void buf_puts(buf *b, const char *text)
{
    buf_append(b, text, strlen(text));
}

void buf_putc(buf *b, char c)
{
    buf_append(b, &c, 1);
}

void buf_printf(buf *b, const char *format, ...)
{
    AUTO_FREE char *text = STR_OF_ARGUMENTS(format);
    buf_puts(b, text);
}

void buf_truncate(buf *b, size_t length)
{
    if (length >= b->length)
        return;
    b->length = length;
    b->data[length] = '\0';
}

const char *buf_text(const buf *b)
{
    return b->data ? b->data : "";
}

char *buf_take(buf *b)
{
    char *text = b->data ? b->data : str_copy("");
    *b = (buf){0};
    return text;
}

void buf_free(buf *b)
{
    free(b->data);
    *b = (buf){0};
}

uint64_t buffers_length(const struct iovec *buffers, size_t count)
{
    uint64_t length = 0;
    for (size_t i = 0; i < count; i++)
        length += buffers[i].iov_len;
    return length;
}

err *sink_write_zeros(sink s, uint64_t length)
{
    static const char zeros[64 * KIB];
    for (uint64_t done = 0; done < length; done += sizeof zeros)
        TRY(sink_write(s, zeros, MIN(length - done, sizeof zeros)));
    return NULL;
}

static err *trim(void *context, const void *data, size_t length)
{
    trimmer *t = context;
    size_t kept = MIN(length, t->kept);
    t->kept -= kept;
    return kept > 0 ? sink_write(t->out, data, kept) : NULL;
}

sink trimmer_sink(trimmer *t)
{
    return (sink){trim, t};
}

static err *blank(void *context, const void *data, size_t length)
{
    blanker *b = context;
    size_t kept = MIN(length, b->kept);
    b->kept -= kept;
    if (kept > 0)
        TRY(sink_write(b->out, data, kept));
    return sink_write_zeros(b->out, length - kept);
}

sink blanker_sink(blanker *b)
{
    return (sink){blank, b};
}

static err *collect(void *context, const void *data, size_t length)
{
    collector *c = context;
    if (c->into->length + length > c->limit)
        return err_new(ERR_CORRUPT, "larger than the %zu bytes it can be", c->limit);
    buf_append(c->into, data, length);
    return NULL;
}

sink collector_sink(collector *c)
{
    return (sink){collect, c};
}
