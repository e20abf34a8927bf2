/*
 * The backup half of the engine. The calling thread cuts files into slices of a tar stream; the engine's
 * CPU threads read, check, hash and compress them; and the caller hands the frames to uploads in order.
 * It touches no file's bytes itself.
 */
#pragma once

#include "backup/push/changes.h"
#include "base/progress.h"

typedef struct {
    archive *archive;
    task_group *group;   /* that the caller works for; the objects exist once it has been waited for */
    backup_info *backup; /* gives the name, and gains the sizes */
    backup_index *index; /* gives the seed, and gains the parts */
    page_checker *checker;
    progress *progress; /* may be NULL */
} packer_job;

/*
 * Packs all entries, whole or else as `changes` says, and returns once they have been read. With `part_name`
 * they form that one part, and otherwise as many numbered parts as it takes.
 */
MUST_USE err *pack_source(const packer_job *job, source *files, const change_list *changes,
                          const char *part_name);
