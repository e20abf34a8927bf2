/* Fetching the first WAL of a recovery while the files download, so that replay starts at full speed. */
#pragma once

#include "wal/read/replay.h"

/*
 * Puts whole segments where wal-fetch looks first, as many as a bound and the disk allow, and raises `limits`
 * to what they show. Failing only costs time, so errors other than cancellation are just logged. But WAL
 * that turns out to be unreplayable is an error, unless the gap is accepted, and so is damage before
 * `vital_until`.
 */
MUST_USE err *wal_prefetch(const wal_path *path, lsn from, lsn until, lsn vital_until,
                           const char *data_directory, uint64_t room, bool accept_gap, server_limits *limits);
