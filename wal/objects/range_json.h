/* Stretches of WAL as the archive's records write them: an array of objects with timeline, from and until. */
#pragma once

#include "base/json.h"
#include "postgres/wal_ranges.h"

json_t *wal_ranges_to_json(const wal_ranges *set);
/* Adds them to `set`. NULL has none. */
MUST_USE err *wal_ranges_from_json(const json_t *array, wal_ranges *set);
