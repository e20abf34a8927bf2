/*
 * One LZ4 frame of independent blocks. WAL-G's decoders drop all after a first frame, and reject linked
 * blocks and block checksums.
 */
#include <lz4.h>
#include <lz4frame.h>

#include "base/mem.h"
#include "base/wire.h"
#include "storage/codecs/driver.h"

/* Independent blocks of up to 4 MiB. They are compressed out of order, so there is no content checksum. */
#define FRAMED_OPENING "\x04\x22\x4D\x18\x60\x70\x73"
#define OPENING_SIZE (sizeof FRAMED_OPENING - 1)
#define WORD 4
#define STORED_AS_IS 0x80000000U

typedef struct {
    LZ4F_cctx *context;
    bool begun;
} lz4_encoder;

static void *new_encoder(int level, uint64_t length)
{
    (void)level;
    (void)length;
    lz4_encoder *e = NEW(lz4_encoder);
    if (LZ4F_isError(LZ4F_createCompressionContext(&e->context, LZ4F_VERSION)))
        mem_exhausted();
    return e;
}

static err *encode(void *state, codec_step *step)
{
    static const LZ4F_preferences_t preferences = {
        {LZ4F_max256KB, LZ4F_blockIndependent, LZ4F_contentChecksumEnabled}, .autoFlush = 1};
    lz4_encoder *e = state;
    size_t taken = e->begun ? MIN(step->in_left, CODEC_OUTPUT * 3 / 4) : 0;
    step->ended = e->begun && step->finishing;
    size_t written = !e->begun ? LZ4F_compressBegin(e->context, step->out, step->out_left, &preferences)
                     : step->ended
                         ? LZ4F_compressEnd(e->context, step->out, step->out_left, NULL)
                         : LZ4F_compressUpdate(e->context, step->out, step->out_left, step->in, taken, NULL);
    if (LZ4F_isError(written))
        return err_new(ERR_SYSTEM, "compress: %s", LZ4F_getErrorName(written));
    e->begun = true;
    codec_step_advance(step, taken, written);
    return NULL;
}

static void free_encoder(void *state)
{
    LZ4F_freeCompressionContext(((lz4_encoder *)state)->context);
    free(state);
}

static void *new_decoder(void)
{
    LZ4F_dctx *context = NULL;
    return LZ4F_isError(LZ4F_createDecompressionContext(&context, LZ4F_VERSION)) ? NULL : context;
}

static err *decode(void *context, codec_step *step)
{
    size_t read = step->in_left, written = step->out_left;
    size_t result = LZ4F_decompress(context, step->out, &written, step->in, &read, NULL);
    if (LZ4F_isError(result) && strstr(LZ4F_getErrorName(result), "allocation"))
        mem_exhausted();
    if (LZ4F_isError(result))
        return err_new(ERR_CORRUPT, "damaged lz4 data (%s)", LZ4F_getErrorName(result));
    codec_step_advance(step, read, written);
    step->ended = result == 0;
    return NULL;
}

static void free_decoder(void *context)
{
    LZ4F_freeDecompressionContext(context);
}

static size_t bound(size_t length)
{
    return OPENING_SIZE + WORD + length + WORD;
}

static err *pack(frame_place place, int level, const void *data, size_t length, void *packed,
                 size_t *packed_length)
{
    (void)level;
    size_t opening = place.offset == 0 ? OPENING_SIZE : 0;
    char *block = (char *)memcpy(packed, FRAMED_OPENING, opening) + opening + WORD;
    uint32_t size = (uint32_t)LZ4_compress_default(data, block, (int)length, (int)length - 1);
    uint32_t word = size ? size : (uint32_t)length | STORED_AS_IS;
    if (size == 0)
        memcpy(block, data, size = (uint32_t)length);
    memcpy(block - WORD, &word, WORD);
    memset(block + size, 0, WORD);
    *packed_length = opening + WORD + size + (place.is_last ? WORD : 0);
    return NULL;
}

static err *unpack(frame_place place, const uint8_t *packed, size_t packed_length, void *into, size_t *length)
{
    wire in = {packed, packed_length};
    size_t opening = place.offset == 0 ? OPENING_SIZE : 0;
    bool opens = wire_take(&in, opening) && memcmp(packed, FRAMED_OPENING, opening) == 0;
    uint32_t word = (uint32_t)wire_get(&in, WORD), size = word & ~STORED_AS_IS;
    const uint8_t *block = wire_take(&in, size);
    bool closes = wire_get(&in, place.is_last ? WORD : 0) == 0 && in.left == 0;
    int got = -1;
    if (opens && closes && !in.failed && !(word & STORED_AS_IS)) {
        got = LZ4_decompress_safe((const char *)block, into, (int)size, (int)*length);
    } else if (opens && closes && !in.failed && size <= *length) {
        memcpy(into, block, size);
        got = (int)size;
    }
    *length = (size_t)got;
    return got < 0 ? err_new(ERR_CORRUPT, "damaged lz4 data") : NULL;
}

const codec_driver lz4_driver = {
    .name = "lz4",
    .extension = ".lz4",
    .magic = FRAMED_OPENING,
    .magic_length = 4,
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
