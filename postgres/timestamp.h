/* PostgreSQL's timestamps, in WAL and on the wire, count microseconds from 2000-01-01 UTC. */
#pragma once

#include "base/clock.h"

#define POSTGRES_EPOCH (INT64_C(946684800) * MICROS_PER_SECOND)

static inline instant timestamp_to_instant(uint64_t timestamp)
{
    return (instant)(timestamp + POSTGRES_EPOCH);
}

static inline uint64_t timestamp_of_instant(instant when)
{
    return (uint64_t)when - POSTGRES_EPOCH;
}
