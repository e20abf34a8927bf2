#include "recovery/clone/batch.h"

#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "postgres/server_files.h"

#define WORK_PER_SLICE (32 * KIB)

typedef struct {
    copy_job *job;
    uint8_t *scratch;
    copy_slice *slices[BATCH_SLICES]; /* those that the query asks for */
    file_range ranges[BATCH_SLICES];
    size_t count, done;
} batch;

static err *account(copy_job *job, size_t covered, size_t transferred)
{
    progress_add(job->progress, covered);
    job->work += covered + WORK_PER_SLICE;
    job->transferred += transferred;
    return throttle_pay(&job->rate, transferred);
}

static err *read_old(const copy_slice *slice, uint8_t *into)
{
    const char *path = output_path(slice->out);
    AUTO_CLOSE int fd = -1;
    size_t got = 0;
    TRY(file_open(path, O_RDONLY | O_NOFOLLOW, &fd));
    TRY(file_read_at(fd, path, into, slice->held, slice->offset, &got));
    memset(into + got, 0, slice->length - got);
    return NULL;
}

static err *write_run(const copy_slice *slice, const uint8_t *bytes, size_t from, size_t to)
{
    return to > from ? output_write(slice->out, bytes + from, to - from, slice->offset + from) : NULL;
}

/* Leaves the slice as it now is in `bytes`. */
static err *patch_old(const copy_slice *slice, range_reply reply, uint8_t *bytes)
{
    size_t run_start = 0, run_end = 0, at = 0, length = 0;
    TRY(read_old(slice, bytes));
    for (const uint8_t *page = NULL; range_reply_next_page(&reply, &at, &page, &length);
         run_end = at + length) {
        if (at != run_end) {
            TRY(write_run(slice, bytes, run_start, run_end));
            run_start = at;
        }
        memcpy(bytes + at, page, length);
    }
    if (reply.data_length > 0)
        return err_new(ERR_CORRUPT, "the server sent malformed pages of \"%s\"", slice->entry->path);
    TRY(write_run(slice, bytes, run_start, run_end));
    memset(bytes + reply.length, 0, slice->length - reply.length);
    return write_run(slice, bytes, reply.length, slice->held);
}

/* Where the file has shrunk or vanished we keep zeros, which replay will cut off or remove. */
static err *take_slice(void *context, size_t index, range_reply *reply)
{
    (void)index;
    batch *b = context;
    copy_slice *slice = b->slices[b->done];
    TRY(slice->held > 0 ? patch_old(slice, *reply, b->scratch)
                        : write_run(slice, reply->data, 0, reply->length));
    slice->in_doubt =
        !page_checker_passes(b->job->checker, &(source_file){.entry = slice->entry}, slice->offset,
                             slice->held > 0 ? b->scratch : reply->data, reply->length);
    b->done++;
    return account(b->job, slice->length, reply->data_length);
}

static err *fetch_rest(session *connection, void *context)
{
    batch *b = context;
    if (b->done == b->count)
        return NULL;
    return server_files_read(connection, b->ranges + b->done, b->count - b->done, take_slice, b);
}

static err *add_range(batch *b, copy_slice *slice)
{
    file_range *range = &b->ranges[b->count];
    b->slices[b->count++] = slice;
    *range = (file_range){slice->entry->path, slice->offset, slice->length};
    if (slice->held > 0) {
        TRY(read_old(slice, b->scratch));
        file_range_digest(range, b->scratch, slice->held);
    }
    return NULL;
}

static err *copy_range(batch *b, const source_file *file, output *out, uint64_t from, uint64_t to)
{
    for (uint64_t offset = from; offset < to; offset += RANGE_SIZE) {
        size_t length = MIN(to - offset, RANGE_SIZE);
        TRY(source_read(file, offset, b->scratch, length));
        TRY(page_checker_check(b->job->checker, file, offset, b->scratch, length));
        TRY(output_write(out, b->scratch, length, offset));
    }
    return NULL;
}

static err *copy_whole(batch *b, const source_entry *entry)
{
    AUTO_FREE char *path = path_join(b->job->root, entry->path);
    source_file *file = NULL;
    err *e = source_open(b->job->files, entry, &file);
    if (e)
        return err_first(err_ignore(ERR_NOT_FOUND, e), path_remove_all(path));
    output *out = output_new(b->job->outputs, path, file->size, entry->mode, 0);
    e = copy_range(b, file, out, 0, file->size);
    if (!e)
        e = account(b->job, entry->size, file->size);
    output_release(out);
    source_close(file);
    return e;
}

/* Rereads a slice with a bad page. That takes a connection, so the batch must have given its own back. */
static err *copy_again(batch *b, const copy_slice *slice)
{
    source_file *file = NULL;
    TRY(source_open(b->job->files, slice->entry, &file));
    err *e = copy_range(b, file, slice->out, slice->offset, slice->offset + slice->length);
    source_close(file);
    return e;
}

static err *run_batch(batch *b, copy_slice *slices, size_t count)
{
    for (copy_slice *slice = slices; slice < slices + count; slice++) {
        if (!slice->out)
            TRY(copy_whole(b, slice->entry));
        else
            TRY(slice->length > 0 ? add_range(b, slice) : account(b->job, 0, 0));
    }
    if (b->count > 0)
        TRY(connection_pool_run(b->job->connections, fetch_rest, b));
    for (size_t i = 0; i < b->count; i++)
        if (b->slices[i]->in_doubt)
            TRY(copy_again(b, b->slices[i]));
    return NULL;
}

err *batch_copy(copy_job *job, copy_slice *slices, size_t count, uint8_t *scratch)
{
    batch b = {.job = job, .scratch = scratch};
    err *e = run_batch(&b, slices, count);
    for (size_t i = 0; i < b.count; i++)
        buf_free(&b.ranges[i].digests);
    for (size_t i = 0; i < count; i++)
        if (slices[i].out)
            output_release(slices[i].out);
    return e;
}
