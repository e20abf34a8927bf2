#include "backup/restore/part_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"

/* Starting write-back early leaves little for the last fsync. Small files are synced at once anyway. */
#define SMALLEST_EARLY_WRITE_BACK (256 * KIB)

typedef struct {
    part_writer *writer;
    const index_entry *entry;
    char *path;
    bool hollow;
    atomic_int fd;
    atomic_size_t frames_left;
    /* The kernel lets one thread at a time write to a file, and the others would spin there. */
    pthread_mutex_t writing;
} output;

struct part_writer {
    const write_context *context;
    part_index index;
    output *outputs; /* one per entry */
    atomic_size_t holders;
};

/* The bytes that one frame holds of one file. */
typedef struct {
    output *file;
    uint64_t file_offset;
    size_t at, length; /* in the frame */
} extent;

part_writer *part_writer_new(const write_context *context, part_index index, file_place *places)
{
    part_writer *w = NEW(part_writer);
    *w = (part_writer){context, index, mem_zeroed(index.entries.count, sizeof(output)), 1};
    for (size_t i = 0; i < index.entries.count; i++)
        w->outputs[i] = (output){w, &index.entries.items[i],  places[i].path, places[i].hollow, -1,
                                 0, PTHREAD_MUTEX_INITIALIZER};
    free(places);
    return w;
}

const part_index *part_writer_index(const part_writer *w)
{
    return &w->index;
}

void part_writer_hold(part_writer *w)
{
    w->holders++;
}

void part_writer_release(part_writer *w)
{
    if (--w->holders > 0)
        return;
    for (size_t i = 0; i < w->index.entries.count; i++) {
        if (w->outputs[i].fd >= 0)
            close(w->outputs[i].fd);
        free(w->outputs[i].path);
    }
    free(w->outputs);
    part_index_free(&w->index);
    free(w);
}

static size_t first_entry_ending_after(const part_index *index, uint64_t offset)
{
    size_t low = 0, high = index->entries.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (index->entries.items[middle].offset + index->entries.items[middle].size <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Steps through the frame's extents of wanted files. Start with `*e` all zeros. */
static bool next_extent(const part_writer *w, size_t frame, extent *e)
{
    uint64_t begin = w->index.frames.items[frame].offset, end = begin + w->index.frames.items[frame].size;
    size_t i = e->file ? (size_t)(e->file - w->outputs) + 1 : first_entry_ending_after(&w->index, begin);
    for (; i < w->index.entries.count && w->outputs[i].entry->offset < end; i++) {
        const index_entry *entry = w->outputs[i].entry;
        uint64_t from = MAX(begin, entry->offset), to = MIN(end, entry->offset + entry->size);
        if (w->outputs[i].path && !w->outputs[i].hollow && to > from) {
            *e = (extent){&w->outputs[i], from - entry->offset, from - begin, to - from};
            return true;
        }
    }
    return false;
}

/* The offset in `bytes` of the first page that differs from the index, or else the extent's length. */
static size_t first_wrong_page(const part_writer *w, const extent *e, const uint8_t *bytes)
{
    const uint64_t *expected =
        &w->index.hashes.items[e->file->entry->first_hash + e->file_offset / HASHED_PAGE];
    for (size_t at = 0; at < e->length; at += HASHED_PAGE)
        if (hash64(bytes + at, MIN(e->length - at, HASHED_PAGE), w->context->seed) != *expected++)
            return at;
    return e->length;
}

bool part_writer_wants(const part_writer *w, size_t frame)
{
    return next_extent(w, frame, &(extent){0});
}

static err *has_extent(const part_writer *w, const extent *e, bool *has)
{
    AUTO_CLOSE int fd = -1;
    AUTO_FREE uint8_t *bytes = mem_alloc(e->length);
    size_t got = 0;
    TRY(err_ignore(ERR_NOT_FOUND, file_open(e->file->path, O_RDONLY | O_NOFOLLOW, &fd)));
    /* What cannot be read is downloaded. */
    if (fd >= 0)
        err_free(file_read_at(fd, e->file->path, bytes, e->length, e->file_offset, &got));
    *has = got == e->length && first_wrong_page(w, e, bytes) == e->length;
    return NULL;
}

err *part_writer_has(const part_writer *w, size_t frame, bool *has)
{
    uint64_t bytes = 0;
    *has = true;
    for (extent e = {0}; *has && next_extent(w, frame, &e); bytes += e.length)
        TRY(has_extent(w, &e, has));
    if (*has)
        progress_add(w->context->progress, bytes);
    return NULL;
}

static err *open_output(output *file, int *fd)
{
    *fd = file->fd;
    if (*fd >= 0)
        return NULL;
    int opened = open(file->path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, file->entry->mode | 0600);
    if (opened < 0)
        return err_errno("create \"%s\"", file->path);
    if (atomic_compare_exchange_strong(&file->fd, fd, opened))
        *fd = opened;
    else
        close(opened);
    return NULL;
}

static err *finish_output(output *file)
{
    int fd = -1;
    struct stat status;
    TRY(cancel_check());
    TRY(open_output(file, &fd));
    mode_t mode = file->entry->mode | 0600;
    if ((file->hollow && ftruncate(fd, 0) != 0) || fstat(fd, &status) != 0 ||
        ((uint64_t)status.st_size != file->entry->size && ftruncate(fd, (off_t)file->entry->size) != 0) ||
        ((status.st_mode & 0777) != mode && fchmod(fd, mode) != 0))
        return err_errno("finish \"%s\"", file->path);
    TRY(file_sync(fd, file->path));
    file->fd = -1;
    return close(fd) != 0 && errno != EINTR ? err_errno("close \"%s\"", file->path) : NULL;
}

static err *finish_task(void *task)
{
    output *file = task;
    err *e = finish_output(file);
    part_writer_release(file->writer);
    return e;
}

static void submit_finish(output *file)
{
    part_writer_hold(file->writer);
    pool_submit(file->writer->context->syncers, file->writer->context->group, finish_task, file);
}

void part_writer_expect(part_writer *w, const bool *frames)
{
    for (size_t frame = 0; frame < w->index.frames.count; frame++)
        for (extent e = {0}; frames[frame] && next_extent(w, frame, &e);)
            e.file->frames_left++;
    for (size_t i = 0; i < w->index.entries.count; i++)
        if (w->outputs[i].path && w->outputs[i].frames_left == 0)
            submit_finish(&w->outputs[i]);
}

err *part_writer_write(part_writer *w, size_t frame, const uint8_t *bytes)
{
    for (extent e = {0}; next_extent(w, frame, &e);) {
        size_t wrong = first_wrong_page(w, &e, bytes + e.at);
        if (wrong < e.length)
            return err_new(ERR_CORRUPT, "block %" PRIu64 " of \"%s\" does not match the index",
                           (e.file_offset + wrong) / HASHED_PAGE, e.file->entry->path);
        int fd = -1;
        TRY(open_output(e.file, &fd));
        pthread_mutex_lock(&e.file->writing);
        err *failure = file_write_at(fd, e.file->path, bytes + e.at, e.length, e.file_offset);
        pthread_mutex_unlock(&e.file->writing);
        TRY(failure);
        if (e.length >= SMALLEST_EARLY_WRITE_BACK)
            sync_file_range(fd, (off_t)e.file_offset, (off_t)e.length, SYNC_FILE_RANGE_WRITE);
        progress_add(w->context->progress, e.length);
        if (--e.file->frames_left == 0)
            submit_finish(e.file);
    }
    return NULL;
}
