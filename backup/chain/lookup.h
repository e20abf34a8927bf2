/* Reads a few small files out of a chain by their paths, with the indexes and frames that hold them. */
#pragma once

#include "backup/chain/outline.h"
#include "postgres/conf.h"

typedef struct chain_lookup chain_lookup;

/* Leaves `*out` NULL if the chain cannot be read in this way, as WAL-G's backups cannot. */
MUST_USE err *chain_lookup_new(const chain *members, chain_lookup **out);
/* The same, but it asks the chain's outline first, and the parts only for content that is not in there. */
MUST_USE err *chain_lookup_with_outline(const chain *members, const chain_outline *outline,
                                        chain_lookup **out);
/*
 * Fetches these files side by side, in two round trips, so that reading them later takes none. A path that
 * ends with a slash stands for the files in that directory. The list ends with NULL.
 */
MUST_USE err *chain_lookup_expect(chain_lookup *lookup, const char *const *paths);
/* Appends the file to `content`. ERR_INVALID if it is a directory, or has more than `largest` bytes. */
MUST_USE err *chain_lookup_read(chain_lookup *l, const char *path, size_t largest, buf *content);
/* Its paths are relative to the data directory. One thread uses it at a time. */
conf_reader chain_lookup_reader(chain_lookup *lookup);
/* Returns the bytes that it has downloaded of the parts. Accepts NULL. */
uint64_t chain_lookup_free(chain_lookup *lookup);
