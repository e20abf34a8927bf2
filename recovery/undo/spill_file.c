#include "recovery/undo/spill_file.h"

#include "base/file.h"
#include "base/task.h"

#define MOST_PENDING (256 * KIB)
#define NAME "a file in the scratch directory"

err *spill_open(const char *directory, spill_file *out)
{
    *out = SPILL_NONE;
    return staged_open(directory, &out->file);
}

err *spill_if_large(spill_file *s)
{
    if (s->pending.length < MOST_PENDING)
        return NULL;
    TRY(file_write_at(s->file.fd, NAME, s->pending.data, s->pending.length, s->written));
    s->written += s->pending.length;
    buf_truncate(&s->pending, 0);
    return cancel_check();
}

static err *append(void *context, const void *data, size_t length)
{
    spill_file *s = context;
    buf_append(&s->pending, data, length);
    return spill_if_large(s);
}

sink spill_sink(spill_file *s)
{
    return (sink){append, s};
}

err *spill_read(const spill_file *s, sink out)
{
    TRY(file_stream(s->file.fd, NAME, 0, s->written, out));
    return sink_write(out, buf_text(&s->pending), s->pending.length);
}

void spill_close(spill_file *s)
{
    staged_close(&s->file);
    buf_free(&s->pending);
}
