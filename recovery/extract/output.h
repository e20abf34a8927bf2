/* Where an extract goes: a file or a directory of files, which appears whole or not at all, or a stream. */
#pragma once

#include "base/staged.h"
#include "recovery/scratch/directory.h"

typedef struct {
    const char *path; /* NULL for the standard output */
    bool overwrites;
    staged_file file;
    scratch_directory staging; /* of a directory */
    uint64_t bytes;
    buf pending;
} extract_output;

/* Refuses at once what could not be written in the end. `path` is borrowed. Close `out` after a failure too.
 */
MUST_USE err *output_open(const char *path, bool is_directory, bool overwrites, extract_output *out);
sink output_sink(extract_output *o);
/* In a directory: makes what was written since the last call the file `name`. */
MUST_USE err *output_end_file(extract_output *o, const char *name);
MUST_USE err *output_commit(extract_output *o);
/* Drops whatever was not committed. */
void output_close(extract_output *o);
