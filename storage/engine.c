#include "storage/engine.h"

#include "base/machine.h"
#include "base/mem.h"

/* A job holds two slices, raw and compressed, and a compressor. Half of the memory is left for transfers. */
#define MEMORY_PER_JOB (12 * MIB)

engine_config engine_sized(engine_config size)
{
    unsigned cores = machine_cores();
    /* A core decompresses about as much as four S3 connections deliver. */
    unsigned connections = CLAMP(4 * cores, 16, 256);
    if (size.upload_connections == 0)
        size.upload_connections = connections;
    if (size.download_connections == 0)
        size.download_connections = connections;
    if (size.memory == 0)
        size.memory = MAX(MIN(MAX(256 * MIB, cores * (48 * MIB)), machine_memory() / 4), 48 * MIB);
    /* Beyond a cgroup's limit the kernel kills without a word, so the limit outranks --memory. */
    size.memory = MIN(size.memory, MAX(machine_memory() / 2, ENGINE_MIN_MEMORY));
    /* A few more than cores, so that waiting for the disk leaves none idle. */
    if (size.jobs == 0)
        size.jobs = cores + 1 + cores / 4;
    size.jobs = (unsigned)CLAMP(size.memory / MEMORY_PER_JOB, 1, size.jobs);
    return size;
}

engine *engine_new(const engine_config *config)
{
    engine *e = NEW(engine);
    e->size = engine_sized(*config);
    e->memory = budget_new(e->size.memory);
    e->disk_rate = THROTTLE(e->size.disk_rate_limit);
    e->cpu = pool_new(e->size.jobs, 0);
    e->uploads = pool_new(e->size.upload_connections, 0);
    e->downloads = pool_new(e->size.download_connections, 0);
    return e;
}

size_t engine_share(const engine *e, memory_share share)
{
    static const unsigned divisors[] = {
        [SHARE_READ_AHEAD] = 4,     [SHARE_SENTINELS] = 4,      [SHARE_FRAME_CACHE] = 3,
        [SHARE_DISTANT_SLICES] = 3, [SHARE_SOURCE_READERS] = 2, [SHARE_UPLOADS] = 3,
        [SHARE_INDEXES] = 4};
    return e->size.memory / divisors[share];
}

void engine_free(engine *e)
{
    if (!e)
        return;
    pool_free(e->downloads);
    pool_free(e->uploads);
    pool_free(e->cpu);
    budget_free(e->memory);
    free(e);
}
