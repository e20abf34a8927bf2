/* WAL-G's compression formats. Damaged input is ERR_CORRUPT, as far as the format has a checksum. */
#pragma once

#include "base/buf.h"

/* The numbers are stored. */
typedef enum {
    CODEC_ZSTD = 0,
    CODEC_LZ4 = 1,
    CODEC_BROTLI = 2,
    CODEC_LZMA = 3,
    CODEC_NONE = 4,
    CODEC_GZIP = 5, /* only read */
    CODEC_LZO = 6,  /* only read */
    CODEC_COUNT,
} codec;

/* Only zstd has levels. */
#define CODEC_DEFAULT_LEVEL 1
/* The objects that only wal-c reads are always zstd. */
#define ZSTD_EXTENSION ".zst"

const char *codec_name(codec c);
/* With its dot; empty for CODEC_NONE. */
const char *codec_extension(codec c);
/* CODEC_ZSTD for NULL or any other name. */
codec codec_named(const char *name);
/* By the end of a key; CODEC_NONE if that is no codec's extension. */
codec codec_of_key(const char *key);
bool codec_has_magic(codec c);
/* Whether these could be a stream's first bytes, even if one of them is damaged. */
bool codec_recognises(codec c, const void *opening, size_t length);

/* Compresses a stream of exactly `length` bytes, or of any number. */
typedef struct encoder encoder;
#define ANY_LENGTH UINT64_MAX
encoder *encoder_new(codec c, int level, uint64_t length, sink out);
/* Call it before the first byte. It uses at most 4 threads, of about 3 MiB each, and only with zstd. */
void encoder_use_threads(encoder *e, unsigned threads);
sink encoder_sink(encoder *e);
MUST_USE err *encoder_finish(encoder *e);
/* Accepts NULL. */
void encoder_free(encoder *e);

typedef struct decoder decoder;
decoder *decoder_new(codec c, sink out);
sink decoder_sink(decoder *d);
/* Fails unless the input ended where the format does. Until then the output is not verified. */
MUST_USE err *decoder_finish(const decoder *d);
/* Accepts NULL. */
void decoder_free(decoder *d);

/*
 * Frames are runs of at most 2 MiB that are compressed and decompressed each by itself, and that together
 * form a stream which any decoder reads. With zstd each is a whole frame, with its checksum.
 */
typedef struct {
    codec codec;
    uint64_t offset; /* in the stream, before compression */
    bool is_last;
} frame_place;
#define LONE_ZSTD_FRAME ((frame_place){CODEC_ZSTD, 0, true})

bool codec_has_frames(codec c);
/* Gives a heap block of exactly `*packed_length` bytes. */
MUST_USE err *frame_pack(frame_place place, int level, const void *data, size_t length, void **packed,
                         size_t *packed_length);
/* It must hold exactly `length` bytes. */
MUST_USE err *frame_unpack(frame_place place, const void *packed, size_t packed_length, void *into,
                           size_t length);
