/* Copying a remote source's files in slices, over many connections. */
#pragma once

#include "recovery/clone/batch.h"
#include "recovery/clone/clone.h"

/* What one connection may hold: libpq's buffer, its result, and a slice of our own. */
#define MEMORY_PER_CONNECTION (2 * MIB)

/*
 * Writes every file of the job's source, whose directories exist. Uses all the pool's connections if `fixed`,
 * and otherwise as many as pay.
 */
MUST_USE err *copy_files(copy_job *job, bool fixed, clone_totals *totals);
