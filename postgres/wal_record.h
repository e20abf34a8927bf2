/* What is inside a WAL record. The functions return false if the record is of another kind or too short. */
#pragma once

#include "base/clock.h"
#include "base/wire.h"
#include "postgres/wal_reader.h"

/* Positions `out` on as much of the record's main data as was kept. */
bool wal_record_main_data(const wal_record *record, wire *out);

/* When a transaction, plain or prepared, committed. */
bool wal_record_commit_time(const wal_record *record, instant *when);
