/* How wal-c sets up a zstd compressor. The benchmark's programs use this too, so it needs only libzstd. */
#pragma once

#include <zstd.h>

static inline void zstd_set_parameters(ZSTD_CCtx *context, int level)
{
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, level);
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
    /*
     * Halving level 1's hash table makes it fit a core's L1 cache, and allowing shorter matches wins back
     * the ratio. 0 is the level's default, which a context that is used again must get back.
     */
    ZSTD_CCtx_setParameter(context, ZSTD_c_hashLog, level == 1 ? 13 : 0);
    ZSTD_CCtx_setParameter(context, ZSTD_c_minMatch, level == 1 ? 6 : 0);
}
