/* Writes the files of one tar part from its frames, which may come in any order and on any thread. */
#pragma once

#include "backup/format/index.h"
#include "base/progress.h"

/* What the writers of one restore share. */
typedef struct {
    uint64_t seed;
    task_group *group;
    pool *syncers;
    progress *progress;
} write_context;

typedef struct part_writer part_writer;

typedef struct {
    char *path;  /* NULL skips the entry */
    bool hollow; /* it gets its size, but only zeros that take no space */
} file_place;

/* Takes over `index`, and `places`, which has one for each entry. */
part_writer *part_writer_new(const write_context *context, part_index index, file_place *places);
const part_index *part_writer_index(const part_writer *w);
/* The writer lives until it has been released once more than it was held. */
void part_writer_hold(part_writer *w);
void part_writer_release(part_writer *w);

/* Whether the frame has any page of a file that is neither skipped nor hollow. */
bool part_writer_wants(const part_writer *w, size_t frame);
/* Whether the files on disk already have every page of the frame. */
MUST_USE err *part_writer_has(const part_writer *w, size_t frame, bool *has);

/*
 * Announces which frames will come. Each file gets its final size and is synced, as a task of the group,
 * as soon as its last frame is written.
 */
void part_writer_expect(part_writer *w, const bool *frames);
/* Checks every page of a decompressed frame against the index, then writes it. */
MUST_USE err *part_writer_write(part_writer *w, size_t frame, const uint8_t *bytes);
