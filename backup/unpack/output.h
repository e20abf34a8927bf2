/* Files that many threads write at once, in any order, and that end up whole and synced. */
#pragma once

#include "base/task.h"

typedef struct output_set output_set;
typedef struct output output;

/* Files are finished as tasks of `group`, so every output must be released before that ends. */
output_set *output_set_new(task_group *group);
/* After the group has ended. */
void output_set_free(output_set *set);

enum {
    OUTPUT_HOLLOW = 1,    /* whatever it held becomes zeros that take no space */
    OUTPUT_SCATTERED = 2, /* its pages come far out of order, so its space is reserved first */
    OUTPUT_BULK = 4,      /* it is new, and this output writes all of it in long runs of whole pages */
};

/* The file is created by the first write. Several outputs may write distinct parts of one file. */
output *output_new(output_set *set, const char *path, uint64_t size, uint32_t mode, unsigned flags);
const char *output_path(const output *file);
MUST_USE err *output_write(output *file, const void *data, size_t length, uint64_t offset);
void output_hold(output *file);
/*
 * Once released more often than held, the file gets its size and mode and is synced, unless the group has
 * failed. It may wait for other files' syncs.
 */
void output_release(output *file);
