/* The legacy "alone" format, with an end marker. It has no checksum, and cannot be cut into frames. */
#include <lzma.h>

#include "base/mem.h"
#include "storage/codecs/driver.h"

#define PRESET 1
#define DECODER_MEMORY (((size_t)1 << CODEC_WINDOW_BITS) + MIB)

static void *new_encoder(int level, uint64_t length)
{
    (void)level;
    (void)length;
    lzma_options_lzma options;
    lzma_stream *stream = NEW(lzma_stream);
    if (lzma_lzma_preset(&options, PRESET) || lzma_alone_encoder(stream, &options) != LZMA_OK)
        mem_exhausted();
    return stream;
}

static void *new_decoder(void)
{
    lzma_stream *stream = NEW(lzma_stream);
    if (lzma_alone_decoder(stream, DECODER_MEMORY) != LZMA_OK)
        mem_exhausted();
    return stream;
}

static bool advance(lzma_stream *stream, codec_step *step)
{
    stream->next_in = step->in;
    stream->avail_in = step->in_left;
    stream->next_out = step->out;
    stream->avail_out = step->out_left;
    lzma_ret result = lzma_code(stream, step->finishing ? LZMA_FINISH : LZMA_RUN);
    if (result == LZMA_MEM_ERROR)
        mem_exhausted();
    codec_step_advance(step, step->in_left - stream->avail_in, step->out_left - stream->avail_out);
    step->ended = result == LZMA_STREAM_END;
    return result == LZMA_OK || result == LZMA_BUF_ERROR || step->ended;
}

static err *encode(void *stream, codec_step *step)
{
    return advance(stream, step) ? NULL : err_new(ERR_SYSTEM, "compress: lzma failed");
}

static err *decode(void *stream, codec_step *step)
{
    if (advance(stream, step))
        return NULL;
    return lzma_memusage(stream) > DECODER_MEMORY ? codec_refuse_window("lzma")
                                                  : err_new(ERR_CORRUPT, "damaged lzma data");
}

static void free_stream(void *stream)
{
    lzma_end(stream);
    free(stream);
}

const codec_driver lzma_driver = {
    .name = "lzma",
    .extension = ".lzma",
    .magic = "\x5D\0\0",
    .magic_length = 3,
    .encoder_new = new_encoder,
    .encode = encode,
    .encoder_free = free_stream,
    .decoder_new = new_decoder,
    .decode = decode,
    .decoder_free = free_stream,
};
