/* zstd, always with a content checksum. */
#include <pthread.h>
#include <stdlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/mem.h"
#include "storage/codecs/driver.h"
#include "storage/codecs/zstd_parameters.h"

/* Single frames reuse a context per thread, which keeps its tables in that core's cache. */
static pthread_key_t packer_key, unpacker_key;

static void free_packer(void *context)
{
    ZSTD_freeCCtx(context);
}

static void free_unpacker(void *context)
{
    ZSTD_freeDCtx(context);
}

static void create_keys(void)
{
    if (pthread_key_create(&packer_key, free_packer) || pthread_key_create(&unpacker_key, free_unpacker))
        mem_exhausted();
}

static void *thread_context(bool for_packing)
{
    static pthread_once_t created = PTHREAD_ONCE_INIT;
    pthread_once(&created, create_keys);
    pthread_key_t key = for_packing ? packer_key : unpacker_key;
    if (!pthread_getspecific(key))
        pthread_setspecific(key, for_packing ? (void *)ZSTD_createCCtx() : (void *)ZSTD_createDCtx());
    return mem_required(pthread_getspecific(key));
}

/* A lack of memory must never pass for damage, which would be recorded in the archive. */
static void require_memory(size_t result)
{
    if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation)
        mem_exhausted();
}

static err *packing_failure(size_t result)
{
    require_memory(result);
    return ZSTD_isError(result) ? err_new(ERR_SYSTEM, "compress: %s", ZSTD_getErrorName(result)) : NULL;
}

static err *unpacking_failure(size_t result)
{
    require_memory(result);
    if (ZSTD_getErrorCode(result) == ZSTD_error_frameParameter_windowTooLarge)
        return codec_refuse_window("zstd");
    if (ZSTD_getErrorCode(result) == ZSTD_error_dstSize_tooSmall)
        return err_new(ERR_CORRUPT, "the zstd data holds more than was written");
    return ZSTD_isError(result) ? err_new(ERR_CORRUPT, "damaged zstd data (%s)", ZSTD_getErrorName(result))
                                : NULL;
}

static err *pack(frame_place place, int level, const void *data, size_t length, void *packed,
                 size_t *packed_length)
{
    (void)place;
    ZSTD_CCtx *context = thread_context(true);
    zstd_set_parameters(context, level);
    *packed_length = ZSTD_compress2(context, packed, *packed_length, data, length);
    return packing_failure(*packed_length);
}

static err *unpack(frame_place place, const uint8_t *packed, size_t packed_length, void *into, size_t *length)
{
    (void)place;
    *length = ZSTD_decompressDCtx(thread_context(false), into, *length, packed, packed_length);
    return unpacking_failure(*length);
}

static void *new_encoder(int level, uint64_t length)
{
    ZSTD_CCtx *context = ZSTD_createCCtx();
    if (context) {
        zstd_set_parameters(context, level);
        ZSTD_CCtx_setPledgedSrcSize(context, length == ANY_LENGTH ? ZSTD_CONTENTSIZE_UNKNOWN : length);
    }
    return context;
}

static void use_threads(void *context, unsigned threads)
{
    ZSTD_CCtx_setParameter(context, ZSTD_c_nbWorkers, (int)threads);
    ZSTD_CCtx_setParameter(context, ZSTD_c_jobSize, MIB);
}

static err *encode(void *context, codec_step *step)
{
    ZSTD_inBuffer input = {step->in, step->in_left, 0};
    ZSTD_outBuffer output = {step->out, step->out_left, 0};
    size_t unflushed =
        ZSTD_compressStream2(context, &output, &input, step->finishing ? ZSTD_e_end : ZSTD_e_continue);
    codec_step_advance(step, input.pos, output.pos);
    step->ended = unflushed == 0;
    return packing_failure(unflushed);
}

static void *new_decoder(void)
{
    ZSTD_DCtx *context = ZSTD_createDCtx();
    if (context)
        ZSTD_DCtx_setParameter(context, ZSTD_d_windowLogMax, CODEC_WINDOW_BITS);
    return context;
}

static err *decode(void *context, codec_step *step)
{
    ZSTD_inBuffer input = {step->in, step->in_left, 0};
    ZSTD_outBuffer output = {step->out, step->out_left, 0};
    size_t result = ZSTD_decompressStream(context, &output, &input);
    codec_step_advance(step, input.pos, output.pos);
    step->ended = result == 0;
    return unpacking_failure(result);
}

const codec_driver zstd_driver = {
    .name = "zstd",
    .extension = ZSTD_EXTENSION,
    .magic = "\x28\xB5\x2F\xFD",
    .magic_length = 4,
    .encoder_new = new_encoder,
    .use_threads = use_threads,
    .encode = encode,
    .encoder_free = free_packer,
    .decoder_new = new_decoder,
    .decode = decode,
    .decoder_free = free_unpacker,
    .bound = ZSTD_compressBound,
    .pack = pack,
    .unpack = unpack,
};
