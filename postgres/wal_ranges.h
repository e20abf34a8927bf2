/* A set of stretches of WAL, on any timelines. */
#pragma once

#include "base/mem.h"
#include "postgres/lsn.h"

typedef struct {
    timeline_id timeline;
    lsn begin, end;
} wal_range;

/* Ascending by timeline and then position. No two touch. All zeros is empty. */
typedef VEC(wal_range) wal_ranges;
bool wal_ranges_equal(const wal_ranges *a, const wal_ranges *b);
void wal_ranges_free(wal_ranges *set);
#define AUTO_WAL_RANGES __attribute__((cleanup(wal_ranges_free)))

/* An empty range changes nothing. */
void wal_ranges_add(wal_ranges *set, wal_range range);
void wal_ranges_remove(wal_ranges *set, wal_range range);
void wal_ranges_remove_all(wal_ranges *set, const wal_ranges *others);
bool wal_ranges_hold(const wal_ranges *set, timeline_id timeline, lsn position);
