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

/* The uses that are held to a fraction of `memory`. Few apply to any one job, so they do not add up to 1. */
typedef enum {
    SHARE_READ_AHEAD,     /* the most for the ranges of one object; several are read at once */
    SHARE_SENTINELS,      /* the most for the text of the sentinels that are being parsed */
    SHARE_FRAME_CACHE,    /* the most for unpacked frames that will be read again */
    SHARE_DISTANT_SLICES, /* the most for slices that wait for a source on another host */
    SHARE_SOURCE_READERS, /* the most for the buffers of the threads that read such a source */
    SHARE_UPLOADS,        /* the least that a backup or a merge leaves for its uploads */
    SHARE_INDEXES,        /* the least that a restore leaves for indexes and the heap's fragmentation */
} memory_share;

/* In bytes. This takes nothing from the budget. */
size_t engine_share(const engine *e, memory_share share);

/* With the defaults filled in. */
engine_config engine_sized(engine_config size);
engine *engine_new(const engine_config *config);
void engine_free(engine *e);
