/* One brotli stream. The format has no magic number and no checksum. */
#include <brotli/decode.h>
#include <brotli/encode.h>

#include "base/mem.h"
#include "storage/codecs/driver.h"

/* The same as WAL-G uses. */
#define QUALITY 3
#define FRAME_WINDOW_BITS 18
#define FRAME_WINDOW ((size_t)1 << FRAME_WINDOW_BITS)

static void *new_encoder(int level, uint64_t length)
{
    (void)level;
    (void)length;
    BrotliEncoderState *state = BrotliEncoderCreateInstance(NULL, NULL, NULL);
    if (state)
        BrotliEncoderSetParameter(state, BROTLI_PARAM_QUALITY, QUALITY);
    return state;
}

static err *run_encoder(BrotliEncoderState *state, BrotliEncoderOperation operation, codec_step *step)
{
    if (!BrotliEncoderCompressStream(state, operation, &step->in_left, &step->in, &step->out_left, &step->out,
                                     NULL))
        return err_new(ERR_SYSTEM, "compress: brotli failed");
    step->ended = BrotliEncoderIsFinished(state);
    return NULL;
}

static err *encode(void *state, codec_step *step)
{
    return run_encoder(state, step->finishing ? BROTLI_OPERATION_FINISH : BROTLI_OPERATION_PROCESS, step);
}

static void free_encoder(void *state)
{
    BrotliEncoderDestroyInstance(state);
}

static void *new_decoder(void)
{
    return BrotliDecoderCreateInstance(NULL, NULL, NULL);
}

static err *decode(void *state, codec_step *step)
{
    BrotliDecoderResult result =
        BrotliDecoderDecompressStream(state, &step->in_left, &step->in, &step->out_left, &step->out, NULL);
    step->ended = result == BROTLI_DECODER_RESULT_SUCCESS;
    if (result != BROTLI_DECODER_RESULT_ERROR)
        return NULL;
    BrotliDecoderErrorCode code = BrotliDecoderGetErrorCode(state);
    if (code <= BROTLI_DECODER_ERROR_ALLOC_CONTEXT_MODES &&
        code >= BROTLI_DECODER_ERROR_ALLOC_BLOCK_TYPE_TREES)
        mem_exhausted();
    return err_new(ERR_CORRUPT, "damaged brotli data (%s)", BrotliDecoderErrorString(code));
}

static void free_decoder(void *state)
{
    BrotliDecoderDestroyInstance(state);
}

static size_t bound(size_t length)
{
    return BrotliEncoderMaxCompressedSize(length) + KIB;
}

/* Told of an offset, the encoder writes no header and refers to nothing before its input. */
static err *pack(frame_place place, int level, const void *data, size_t length, void *packed,
                 size_t *packed_length)
{
    BrotliEncoderState *state = mem_required(new_encoder(level, length));
    BrotliEncoderSetParameter(state, BROTLI_PARAM_LGWIN, FRAME_WINDOW_BITS);
    BrotliEncoderSetParameter(state, BROTLI_PARAM_STREAM_OFFSET, (uint32_t)MIN(place.offset, FRAME_WINDOW));
    codec_step step = {data, length, packed, *packed_length};
    err *e = NULL;
    do
        e = run_encoder(state, place.is_last ? BROTLI_OPERATION_FINISH : BROTLI_OPERATION_FLUSH, &step);
    while (!e && step.out_left > 0 &&
           (step.in_left > 0 || BrotliEncoderHasMoreOutput(state) || (place.is_last && !step.ended)));
    free_encoder(state);
    *packed_length -= step.out_left;
    return e || step.out_left > 0 ? e : err_new(ERR_SYSTEM, "compress: brotli exceeded its bound");
}

/* What a distance means depends on how much came before, up to the window, so zeros stand in for that. */
static err *skip_to(BrotliDecoderState *state, uint64_t offset)
{
    size_t length = MIN(offset, FRAME_WINDOW), packed_length = bound(length);
    AUTO_FREE uint8_t *zeros = mem_zeroed(length, 1);
    AUTO_FREE uint8_t *packed = mem_alloc(packed_length);
    TRY(pack((frame_place){CODEC_BROTLI}, 0, zeros, length, packed, &packed_length));
    return decode(state, &(codec_step){packed, packed_length, zeros, length});
}

static err *unpack(frame_place place, const uint8_t *packed, size_t packed_length, void *into, size_t *length)
{
    BrotliDecoderState *state = mem_required(new_decoder());
    codec_step step = {packed, packed_length, into, *length};
    err *e = place.offset > 0 ? skip_to(state, place.offset) : NULL;
    if (!e)
        e = decode(state, &step);
    if (!e && (step.in_left > 0 || BrotliDecoderHasMoreOutput(state) || step.ended != place.is_last))
        e = err_new(ERR_CORRUPT, "damaged brotli data");
    free_decoder(state);
    *length -= step.out_left;
    return e;
}

const codec_driver brotli_driver = {
    .name = "brotli",
    .extension = ".br",
    .encoder_new = new_encoder,
    .encode = encode,
    .encoder_free = free_encoder,
    .decoder_new = new_decoder,
    .decode = decode,
    .decoder_free = free_decoder,
    .bound = bound,
    .pack = pack,
    .unpack = unpack,
};
