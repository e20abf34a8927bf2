/* Finds where a chain holds the pages of any one file, loading the indexes of parts as they are needed. */
#pragma once

#include "backup/chain/walk.h"

typedef struct file_finder file_finder;

typedef struct {
    chain_file file;
    index_entry unchanged; /* stands in for the newest member's entry, if that stores nothing */
    VEC(chain_part *) held;
} found_file;

/* It keeps about `memory` bytes of indexes. Any thread may use it. */
file_finder *file_finder_new(const chain *members, size_t memory);
/*
 * `size` and `part` are what the chain's outline says of the path, which is borrowed. `out` must not be
 * moved. Free it after a failure too.
 */
MUST_USE err *file_finder_find(file_finder *finder, const char *path, uint64_t size, size_t part,
                               found_file *out);
void found_file_free(found_file *found);
#define AUTO_FOUND_FILE __attribute__((cleanup(found_file_free)))
/* Accepts NULL. */
void file_finder_free(file_finder *finder);
