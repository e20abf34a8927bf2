/* The archive's record of what was removed on purpose, which tells an intended gap from a lost segment. */
#pragma once

#include "archive/archive.h"
#include "postgres/wal_ranges.h"

typedef struct {
    wal_ranges wal;   /* whole segments */
    strings removing; /* the backups whose removal has begun and may not have ended */
} expiry_record;

/*
 * Of the archive itself, not a branch's parent. An absent record is empty, and so, with a warning, is a
 * damaged one. Free `out` after a failure too.
 */
MUST_USE err *expiry_record_get(archive *a, expiry_record *out);
/* Adds the record's `wal` to the set. */
MUST_USE err *expiry_record_add_wal(archive *a, wal_ranges *set);
/* Only for the holder of the expiry lease. */
MUST_USE err *expiry_record_put(archive *a, const expiry_record *record);
void expiry_record_free(expiry_record *record);
#define AUTO_EXPIRY_RECORD __attribute__((cleanup(expiry_record_free)))
