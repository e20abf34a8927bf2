/* zstd, always with a content checksum. Damaged input is ERR_CORRUPT. */
#pragma once

#include "base/buf.h"

#define CODEC_EXTENSION ".zst"
#define CODEC_DEFAULT_LEVEL 1

/* Compresses into one frame, in a heap block of exactly `*packed_length` bytes. */
MUST_USE err *frame_pack(int level, const void *data, size_t length, void **packed, size_t *packed_length);
/* Decompresses frames that must hold exactly `length` bytes. */
MUST_USE err *frame_unpack(const void *packed, size_t packed_length, void *into, size_t length);

/* Compresses a stream of exactly `length` bytes into one frame. */
typedef struct encoder encoder;
encoder *encoder_new(int level, uint64_t length, sink out);
/* Before the first byte. It costs about 3 MiB a thread, and does nothing if libzstd was built without. */
void encoder_use_threads(encoder *e, unsigned threads);
sink encoder_sink(encoder *e);
MUST_USE err *encoder_finish(encoder *e);
void encoder_free(encoder *e);

/* Decompresses a stream of frames. */
typedef struct decoder decoder;
decoder *decoder_new(sink out);
sink decoder_sink(decoder *d);
/* Fails unless the input ended with a whole frame. Until then the output is not verified. */
MUST_USE err *decoder_finish(const decoder *d);
void decoder_free(decoder *d);
