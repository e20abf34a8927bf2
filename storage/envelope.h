/* An object's content as it is stored: compressed, and then encrypted if there is a key to write with. */
#pragma once

#include "storage/codecs/codec.h"
#include "storage/crypto/cipher.h"

typedef struct {
    codec codec;
    int level;
    const keyring *keys;
    bool is_index; /* it holds names and hashes but no data, so the local key opens it too */
} envelope;

/* `length` is as for an encoder. */
typedef struct wrapper wrapper;
wrapper *wrapper_new(envelope form, uint64_t length, sink out);
encoder *wrapper_encoder(wrapper *w);
sink wrapper_sink(wrapper *w);
/* NULL without a key. */
encryptor *wrapper_encryptor(wrapper *w);
/* `trailer`, which may be NULL, follows the compressed stream. It is no secret: a note repeats it. */
MUST_USE err *wrapper_finish(wrapper *w, const buf *trailer);
/* Accepts NULL. */
void wrapper_free(wrapper *w);
/* Appends to `out`. */
MUST_USE err *wrap_bytes(envelope form, const void *data, size_t length, buf *out);

/*
 * Nothing but its bytes says whether an object is encrypted, so every key is tried, and then none. ERR_KEY if
 * it is encrypted with another. In a codec with no magic number, that shows only when the decoder or `out`
 * refuses the first bytes as ERR_CORRUPT.
 */
typedef struct unwrapper unwrapper;
unwrapper *unwrapper_new(envelope form, sink out);
sink unwrapper_sink(unwrapper *u);
/* Until this has succeeded, the output is neither whole nor verified. */
MUST_USE err *unwrapper_finish(unwrapper *u);
/* Of the key that opened it; 0 if it was not encrypted. */
uint64_t unwrapper_key_id(const unwrapper *u);
/* Accepts NULL. */
void unwrapper_free(unwrapper *u);
MUST_USE err *unwrap_bytes(envelope form, const buf *stored, sink out);
/* The most that `length` bytes take as one zstd frame, with a short trailer and encrypted. */
static inline size_t envelope_bound(size_t length)
{
    return length + length / 64 + CIPHER_HEADER_LIMIT + KIB;
}
/* Takes off only the encryption, if there is any. */
MUST_USE err *unwrap_cipher(envelope form, buf *stored);
