/* The threads and memory that move a job's bytes. Threads start only when there is work for them. */
#pragma once

#include "base/budget.h"
#include "base/task.h"
#include "base/throttle.h"

/* 0 takes a default from the machine. */
typedef struct {
    unsigned jobs; /* threads that read, hash, compress and write */
    unsigned upload_connections;
    unsigned download_connections;
    uint64_t memory;
    uint64_t disk_rate_limit; /* bytes a second that a backup reads; 0 is no limit */
} engine_config;

typedef struct {
    engine_config size; /* with the defaults filled in */
    budget *memory;
    throttle disk_rate;
    /* Tasks in the two network pools never wait for memory or for another task. */
    pool *cpu, *uploads, *downloads;
} engine;

#define ENGINE_MIN_MEMORY (32 * MIB)

/* With the defaults filled in. */
engine_config engine_sized(engine_config size);
engine *engine_new(const engine_config *config);
void engine_free(engine *e);
