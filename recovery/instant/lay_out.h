/* Writing a directory that a server can start on before its data has arrived. */
#pragma once

#include "backup/chain/outline.h"
#include "backup/unpack/unpack.h"

typedef struct {
    unpack_job files;
    const chain_outline *outline;
    archive *through;    /* the archive or branch that the server belongs to */
    const buf *settings; /* with which the filler reaches the archive */
    bool is_thin;
    bool needs_hold; /* it will take writes that must not be lost with the backup */
} lay_out_job;

/* ERR_INVALID, with advice, unless a server can start on this chain before it is downloaded. */
MUST_USE err *lay_out_check(const chain *members);
/*
 * Writes the files that start-up needs, a placeholder for each of the others, the guards and the state, and
 * holds the chain. It prunes the destination. The caller then settles and commits that.
 */
MUST_USE err *lay_out(const lay_out_job *job, unpack_totals *totals);
