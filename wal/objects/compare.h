/* Comparing a local WAL file with the archived one, by content rather than by compressed bytes. */
#pragma once

#include "archive/archive.h"
#include "postgres/wal_reader.h"

typedef struct {
    bool identical;
    uint64_t first_difference;  /* an offset; the shorter length if one is a prefix of the other */
    wal_extent archived_extent; /* if it is a segment, whole or partial */
} wal_comparison;

/*
 * A tablespace's path that a standby has blanked is no difference; see wal/blanked_records.h. With only the
 * public key, equal records count as identical, and the other members stay 0.
 */
MUST_USE err *wal_compare(archive *a, const char *name, int fd, const char *path, wal_comparison *out);

/* Gives the wrapper's note what `wal_compare` needs on a host without the secret key (archive/wal_notes.h).
 */
MUST_USE err *wal_compare_prepare(wrapper *w, const wal_name *name, int fd, const char *path);
