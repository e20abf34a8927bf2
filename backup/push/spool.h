/* The files of a chain that has no frames, unpacked into a scratch directory so that they can be a source. */
#pragma once

#include "backup/chain/as_source.h"
#include "backup/tar_stream/tar_chain.h"

typedef struct {
    char *directory;
    chain_source content; /* has no reader */
} spool;

/* `parent` gets a private directory. Close `out` after a failure too. */
MUST_USE err *spool_open(tar_chain *c, const char *parent, spool *out);
/* Removes the directory. */
void spool_close(spool *s);
