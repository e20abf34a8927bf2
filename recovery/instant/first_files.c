#include "recovery/instant/first_files.h"

#include "backup/chain/file_finder.h"
#include "backup/chain/frame_cache.h"
#include "backup/unpack/output.h"

#define PIECE MIB
#define MOST_READERS 32

typedef struct {
    file_finder *finder;
    frame_cache *frames;
} reading;

typedef struct {
    const reading *from;
    const outline_file *file;
    output *out; /* held */
    uint64_t offset;
} piece;

static err *copy_piece(const piece *p)
{
    size_t length = MIN(p->file->size - p->offset, PIECE);
    AUTO_FOUND_FILE found_file found = {0};
    AUTO_FREE uint8_t *bytes = mem_alloc(length);
    TRY(cancel_check());
    TRY(file_finder_find(p->from->finder, p->file->path, p->file->size, p->file->part, &found));
    TRY(frame_cache_read_file(p->from->frames, &found.file, p->offset, bytes, length));
    return output_write(p->out, bytes, length, p->offset);
}

typedef struct {
    piece piece;
    task_group *group;
} piece_task;

/* The group must have failed before the output is released, or the file would be finished with a hole. */
static err *run_piece(void *argument)
{
    piece_task *task = argument;
    group_fail(task->group, copy_piece(&task->piece));
    output_release(task->piece.out);
    free(task);
    return NULL;
}

static void write_file(const first_file *first, const reading *from, output_set *outputs, pool *readers,
                       task_group *group)
{
    const outline_file *file = first->file;
    output *out =
        output_new(outputs, first->path, file->size, file->mode, first->is_wanted ? 0 : OUTPUT_HOLLOW);
    if (first->is_wanted && file->content)
        group_fail(group, output_write(out, file->content, file->size, 0));
    for (uint64_t at = 0; first->is_wanted && !file->content && at < file->size; at += PIECE) {
        piece_task *task = NEW(piece_task);
        *task = (piece_task){{from, file, out, at}, group};
        output_hold(out);
        pool_submit(readers, group, run_piece, task);
    }
    output_release(out);
}

err *first_files_write(const chain *members, const first_files *files, uint64_t *downloaded)
{
    engine *e = archive_engine(members->items[0].backup->home);
    unsigned threads = (unsigned)CLAMP(engine_share(e, SHARE_READ_AHEAD) / (2 * PIECE), 1, MOST_READERS);
    reading from = {0};
    TRY(frame_cache_new(e, 2 * threads, &from.frames));
    from.finder = file_finder_new(members, engine_share(e, SHARE_INDEXES));
    pool *readers = pool_new(threads, threads);
    task_group group;
    group_begin(&group);
    output_set *outputs = output_set_new(&group);
    for (size_t i = 0; i < files->count && !cancel_requested(); i++)
        write_file(&files->items[i], &from, outputs, readers, &group);
    err *failure = group_end(&group, cancel_check());
    pool_free(readers);
    output_set_free(outputs);
    *downloaded += frame_cache_free(from.frames);
    file_finder_free(from.finder);
    return failure;
}

void first_files_free(first_files *files)
{
    VEC_EACH (file, files)
        free(file->path);
    VEC_FREE(files);
}
