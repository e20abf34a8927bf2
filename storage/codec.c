#include "storage/codec.h"

#include <pthread.h>
#include <zstd.h>

#include "base/mem.h"

#define OUTPUT_PIECE (256 * KIB)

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
        abort();
}

static void *required(void *context)
{
    if (!context)
        abort();
    return context;
}

static void *thread_context(bool for_packing)
{
    static pthread_once_t created = PTHREAD_ONCE_INIT;
    pthread_once(&created, create_keys);
    pthread_key_t key = for_packing ? packer_key : unpacker_key;
    if (!pthread_getspecific(key))
        pthread_setspecific(key, for_packing ? (void *)ZSTD_createCCtx() : (void *)ZSTD_createDCtx());
    return required(pthread_getspecific(key));
}

static void configure(ZSTD_CCtx *context, int level)
{
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, level);
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
}

static err *packing_failure(size_t result)
{
    return ZSTD_isError(result) ? err_new(ERR_SYSTEM, "compress: %s", ZSTD_getErrorName(result)) : NULL;
}

static err *unpacking_failure(size_t result)
{
    return ZSTD_isError(result) ? err_new(ERR_CORRUPT, "damaged zstd data (%s)", ZSTD_getErrorName(result))
                                : NULL;
}

err *frame_pack(int level, const void *data, size_t length, void **packed, size_t *packed_length)
{
    ZSTD_CCtx *context = thread_context(true);
    configure(context, level);
    size_t bound = ZSTD_compressBound(length);
    void *block = mem_alloc(bound);
    size_t result = ZSTD_compress2(context, block, bound, data, length);
    if (ZSTD_isError(result)) {
        free(block);
        return packing_failure(result);
    }
    *packed = mem_resize(block, result);
    *packed_length = result;
    return NULL;
}

err *frame_unpack(const void *packed, size_t packed_length, void *into, size_t length)
{
    size_t result = ZSTD_decompressDCtx(thread_context(false), into, length, packed, packed_length);
    TRY(unpacking_failure(result));
    return result == length ? NULL : err_new(ERR_CORRUPT, "holds %zu bytes instead of %zu", result, length);
}

struct encoder {
    ZSTD_CCtx *context;
    sink out;
    char piece[OUTPUT_PIECE];
};

encoder *encoder_new(int level, uint64_t length, sink out)
{
    encoder *e = mem_alloc(sizeof *e);
    e->context = required(ZSTD_createCCtx());
    e->out = out;
    configure(e->context, level);
    ZSTD_CCtx_setPledgedSrcSize(e->context, length);
    return e;
}

void encoder_use_threads(encoder *e, unsigned threads)
{
    ZSTD_CCtx_setParameter(e->context, ZSTD_c_nbWorkers, (int)threads);
    ZSTD_CCtx_setParameter(e->context, ZSTD_c_jobSize, MIB);
}

static err *encode(encoder *e, ZSTD_inBuffer input, ZSTD_EndDirective directive)
{
    size_t unflushed = 0;
    do {
        ZSTD_outBuffer output = {e->piece, sizeof e->piece, 0};
        unflushed = ZSTD_compressStream2(e->context, &output, &input, directive);
        TRY(packing_failure(unflushed));
        if (output.pos > 0)
            TRY(sink_write(e->out, e->piece, output.pos));
    } while (input.pos < input.size || (directive == ZSTD_e_end && unflushed > 0));
    return NULL;
}

static err *encoder_write(void *context, const void *data, size_t length)
{
    return encode(context, (ZSTD_inBuffer){data, length, 0}, ZSTD_e_continue);
}

sink encoder_sink(encoder *e)
{
    return (sink){encoder_write, e};
}

err *encoder_finish(encoder *e)
{
    return encode(e, (ZSTD_inBuffer){"", 0, 0}, ZSTD_e_end);
}

void encoder_free(encoder *e)
{
    ZSTD_freeCCtx(e->context);
    free(e);
}

struct decoder {
    ZSTD_DCtx *context;
    sink out;
    bool at_frame_end;
    char piece[OUTPUT_PIECE];
};

decoder *decoder_new(sink out)
{
    decoder *d = mem_alloc(sizeof *d);
    d->context = required(ZSTD_createDCtx());
    d->out = out;
    d->at_frame_end = false;
    return d;
}

static err *decoder_write(void *context, const void *data, size_t length)
{
    decoder *d = context;
    ZSTD_inBuffer input = {data, length, 0};
    for (bool more = length > 0; more;) {
        ZSTD_outBuffer output = {d->piece, sizeof d->piece, 0};
        size_t result = ZSTD_decompressStream(d->context, &output, &input);
        TRY(unpacking_failure(result));
        if (output.pos > 0)
            TRY(sink_write(d->out, d->piece, output.pos));
        d->at_frame_end = result == 0;
        more = input.pos < input.size || (output.pos == output.size && !d->at_frame_end);
    }
    return NULL;
}

sink decoder_sink(decoder *d)
{
    return (sink){decoder_write, d};
}

err *decoder_finish(const decoder *d)
{
    return d->at_frame_end ? NULL : err_new(ERR_CORRUPT, "the zstd data is cut short");
}

void decoder_free(decoder *d)
{
    ZSTD_freeDCtx(d->context);
    free(d);
}
