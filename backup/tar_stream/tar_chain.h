/* A chain with a link that has no frames, which is read link by link, oldest first. */
#pragma once

#include "backup/tar_stream/tar_backup.h"

typedef struct {
    VEC(tar_link) links; /* newest first; none if every link has frames */
    control cluster;
} tar_chain;

/*
 * Does nothing if every link has frames. Otherwise reads the lists, and gives a newest link that has no index
 * the root of one, without parts. Free `out` after a failure too.
 */
MUST_USE err *tar_chain_open(chain *links, tar_chain *out);
uint64_t tar_chain_stored_size(const tar_chain *c);
void tar_chain_free(tar_chain *c);
