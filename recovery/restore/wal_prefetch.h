/* Fetching the first WAL of a recovery while the files download, so that replay starts at full speed. */
#pragma once

#include "recovery/restore/named_relations.h"
#include "wal/read/replay.h"

/*
 * Puts the history and whole segments where wal-fetch looks first, as many as a bound and the disk allow, and
 * raises `limits` to what they show. Adds the relations that they name to `named`, unless that is NULL.
 * Failing only costs time, so errors other than cancellation are just logged. But WAL that turns out to be
 * unreplayable is an error, unless the gap is accepted, and so is damage before `vital_until`.
 */
MUST_USE err *wal_prefetch(const wal_path *path, lsn from, lsn until, lsn vital_until,
                           const char *data_directory, uint64_t room, bool accept_gap, server_limits *limits,
                           named_relations *named);

/*
 * How many bytes to fetch before a server that is in a hurry starts. Replay uses one core, so it ends sooner
 * if it starts on a few segments while the other cores fetch the rest. A short rest is not worth starting the
 * hooks' worker for.
 */
uint64_t wal_prefetch_to_start_on(lsn from, lsn until, uint32_t segment_size);
