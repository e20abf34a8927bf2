/* The files that an instant restore writes whole before the server starts. */
#pragma once

#include "backup/chain/outline.h"

typedef struct {
    const outline_file *file;
    char *path;     /* to write to */
    bool is_wanted; /* otherwise it becomes zeros */
} first_file;
typedef VEC(first_file) first_files;

/* Writes and syncs them, fetching those whose content the outline lacks. Adds to `*downloaded`. */
MUST_USE err *first_files_write(const chain *members, const first_files *files, uint64_t *downloaded);
void first_files_free(first_files *files);
