/* A chain with a member that has no frames, which is read member by member, oldest first. */
#pragma once

#include "backup/tar_stream/tar_backup.h"

typedef struct {
    VEC(tar_backup) members; /* newest first; none if every member has frames */
    control cluster;
} tar_chain;

/*
 * Does nothing if every member has frames. Otherwise reads the lists, and gives a newest member that has no
 * index the root of one, without parts. Free `out` after a failure too.
 */
MUST_USE err *tar_chain_open(chain *members, tar_chain *out);
uint64_t tar_chain_stored_size(const tar_chain *c);
void tar_chain_free(tar_chain *c);
