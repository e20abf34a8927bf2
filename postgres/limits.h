/* The settings that a hot standby needs at least as high as its primary had them. */
#pragma once

#include "base/common.h"

#define LIMIT_COUNT 5

/* In the order of pg_control and of the WAL record that changes them. */
typedef struct {
    uint32_t values[LIMIT_COUNT];
} server_limits;

static inline const char *limit_name(size_t index)
{
    static const char *const names[LIMIT_COUNT] = {"max_connections", "max_worker_processes",
                                                   "max_wal_senders", "max_prepared_transactions",
                                                   "max_locks_per_transaction"};
    return names[index];
}

/* True if that raised any. */
static inline bool limits_raise(server_limits *limits, const server_limits *to)
{
    bool raised = false;
    for (size_t i = 0; i < LIMIT_COUNT; i++) {
        raised |= to->values[i] > limits->values[i];
        limits->values[i] = MAX(limits->values[i], to->values[i]);
    }
    return raised;
}
