/* What each compression library is adapted to. */
#pragma once

#include "storage/codecs/codec.h"

typedef struct {
    const uint8_t *in;
    size_t in_left;
    uint8_t *out;
    size_t out_left; /* CODEC_OUTPUT at each call */
    bool finishing;  /* no more input will come; only for encoders */
    bool ended;      /* set by the step: all is flushed, and the stream may end here */
} codec_step;

#define CODEC_OUTPUT (256 * KIB)
/* How far back a stream may refer, and so about what its decoder holds. WAL-G and wal-c use 8 MiB. */
#define CODEC_WINDOW_BITS 27

static inline err *codec_refuse_window(const char *name)
{
    return err_new(ERR_CORRUPT, "the %s data asks for a window of more than 128 MiB", name);
}

/* What a library cannot do is NULL. */
typedef struct {
    const char *name, *extension;
    const char *magic;
    size_t magic_length;

    void *(*encoder_new)(int level, uint64_t length);
    void (*use_threads)(void *state, unsigned threads);
    err *(*encode)(void *state, codec_step *step);
    void (*encoder_free)(void *state);

    void *(*decoder_new)(void);
    err *(*decode)(void *state, codec_step *step);
    void (*decoder_free)(void *state);

    size_t (*bound)(size_t length);
    /* `*packed_length` comes in as the room. */
    err *(*pack)(frame_place place, int level, const void *data, size_t length, void *packed,
                 size_t *packed_length);
    /* `*length` comes in as the room. */
    err *(*unpack)(frame_place place, const uint8_t *packed, size_t packed_length, void *into,
                   size_t *length);
} codec_driver;

extern const codec_driver zstd_driver, lz4_driver, brotli_driver, lzma_driver, gzip_driver, lzo_driver,
    plain_driver;

static inline void codec_step_advance(codec_step *step, size_t read, size_t written)
{
    step->in += read;
    step->in_left -= read;
    step->out += written;
    step->out_left -= written;
}
