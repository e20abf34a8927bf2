/*
 * Lays files out as tar parts.
 *
 * The calling thread only decides what goes where: it writes the tar headers and cuts the stream into slices
 * (slices.h). Other threads read the files' bytes. No file spans two parts.
 */
#pragma once

#include "backup/push/changes.h"
#include "backup/push/followers.h"
#include "backup/push/outline_draft.h"
#include "backup/source/stream.h"
#include "base/progress.h"

typedef struct {
    archive *archive;
    task_group *group;   /* that the caller works for; the objects exist once it has been waited for */
    backup_info *backup; /* gives the name, and gains the sizes */
    backup_index *index; /* gives the seed, and gains the parts */
    page_checker *checker;
    progress *progress; /* may be NULL */
    uint64_t part_size; /* at most PART_BYTES */
    outline_draft *outline;
    size_t numbers_used;  /* the highest part number that an earlier attempt took */
    bool resumable;       /* each part's index is then stored only after the part */
    followers *followers; /* may be NULL */
} packer_job;

/*
 * Packs all entries but the resumed ones, whole or else as `changes` says, and returns once they have been
 * read. With `part_name` they form that one part, and otherwise as many numbered parts as it takes.
 */
MUST_USE err *pack_source(const packer_job *job, source *files, const change_list *changes,
                          const char *part_name);
/* Packs a stream as numbered parts, and adds its entries to `listed`. Here the caller copies every byte. */
MUST_USE err *pack_stream(const packer_job *job, stream_source *stream, source *listed);
