/*
 * Checks a segment, or the start of one, as it streams by, and hashes what matters in it. The bytes after a
 * switch record do not: they can differ between a primary's copy and a standby's.
 */
#pragma once

#include "base/buf.h"
#include "base/hash.h"
#include "postgres/lsn.h"

typedef struct wal_digest wal_digest;

/* `start` is that of the segment. */
wal_digest *wal_digest_new(lsn start);
/* ERR_CORRUPT once a page is complete whose records are not sound. */
sink wal_digest_sink(wal_digest *d);
/* The first record so far that sets wal_level = minimal; 0 if none does. */
lsn wal_digest_minimal(const wal_digest *d);
/* Frees it. NULL gives zeros. */
digest wal_digest_finish(wal_digest *d);
