/*
 * Stops recovery where the server ran with wal_level = minimal.
 *
 * Such WAL lacks the rows of bulk loads, so recovery must not pass the record that sets that level.
 * PostgreSQL 14 and later stop there by themselves; 13 only warns, and comes up with empty tables.
 *
 * Whoever archives such a record stores a mark (archive/wal_marks.h), so that wal/timeline/gaps.h knows of it
 * without reading WAL. WAL-G and wal-c 0.1 stored no marks, so whoever reads such a record stores one too.
 */
#pragma once

#include "postgres/segment.h"
#include "wal/hooks/fetch.h"
#include "wal/hooks/tablespace_guard.h"
#include "wal/timeline/gaps.h"

/*
 * Refuses a segment on its way to a recovery that would pass such a record. If the gap is accepted, or lies
 * beyond the target, the segment is cut off before the record instead.
 */
MUST_USE err *unreplayable_guard(archive *a, const fetch_request *request, int fd,
                                 const segment_header *header, const guard_reading *reading);
