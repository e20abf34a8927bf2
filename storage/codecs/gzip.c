/* Reads gzip, in any number of members. */
#define ZLIB_CONST
#include <limits.h>
#include <zlib.h>

#include "base/mem.h"
#include "storage/codecs/driver.h"

#define GZIP_ONLY (MAX_WBITS + 16)

static void *new_decoder(void)
{
    z_stream *stream = NEW(z_stream);
    if (inflateInit2(stream, GZIP_ONLY) != Z_OK)
        mem_exhausted();
    return stream;
}

static err *decode(void *state, codec_step *step)
{
    z_stream *stream = state;
    stream->next_in = step->in;
    stream->avail_in = (uInt)MIN(step->in_left, UINT_MAX);
    stream->next_out = step->out;
    stream->avail_out = (uInt)step->out_left;
    int result = inflate(stream, Z_NO_FLUSH);
    if (result == Z_MEM_ERROR)
        mem_exhausted();
    codec_step_advance(step, (size_t)(stream->next_in - step->in), (size_t)(stream->next_out - step->out));
    step->ended = result == Z_STREAM_END;
    if (step->ended)
        result = inflateReset(stream);
    return result == Z_OK || result == Z_BUF_ERROR ? NULL : err_new(ERR_CORRUPT, "damaged gzip data");
}

static void free_decoder(void *stream)
{
    inflateEnd(stream);
    free(stream);
}

const codec_driver gzip_driver = {
    .name = "gzip",
    .extension = ".gz",
    .magic = "\x1F\x8B\x08",
    .magic_length = 3,
    .decoder_new = new_decoder,
    .decode = decode,
    .decoder_free = free_decoder,
};
