/*
 * WAL-G's libsodium format: a header, then chunks of 8 KiB under crypto_secretstream_xchacha20poly1305. The
 * last is shorter, even empty, and marked as final.
 */
#pragma once

#include "base/buf.h"
#include "storage/crypto/keyring.h"

#define CIPHER_HEADER_SIZE 24
#define CIPHER_CHUNK 8192
#define CIPHER_STORED_CHUNK (CIPHER_CHUNK + 17)

uint64_t cipher_stored_size(uint64_t plain_size);

typedef struct encryptor encryptor;
encryptor *encryptor_new(const cipher_key *key, sink out);
sink encryptor_sink(encryptor *e);
MUST_USE err *encryptor_finish(encryptor *e);
/* Accepts NULL. */
void encryptor_free(encryptor *e);

typedef struct decryptor decryptor;
/* `opening` has the header and first chunk, or all of a shorter stream. NULL if no key opens it. */
decryptor *decryptor_new(const keyring *ring, const buf *opening, sink out);
uint64_t decryptor_key_id(const decryptor *d);
/* Takes the stream from its first byte. Damage is ERR_CORRUPT. */
sink decryptor_sink(decryptor *d);
/* Fails unless the final chunk came. */
MUST_USE err *decryptor_finish(decryptor *d);
/* Accepts NULL. */
void decryptor_free(decryptor *d);

/*
 * Each chunk's nonce depends on all the chunks before it. Whoever has noted the header and that nonce can
 * start decrypting there.
 */
typedef struct {
    uint8_t bytes[CIPHER_HEADER_SIZE];
} cipher_header;

cipher_header encryptor_header(const encryptor *e);
/* Of the chunk that the next byte will go into. */
uint64_t encryptor_nonce(const encryptor *e);

typedef struct {
    uint64_t offset;
    size_t length;
} cipher_span;

/* The stored bytes that hold a span of the plain ones. */
cipher_span cipher_stored_span(cipher_span plain, uint64_t stored_size);
/* Decrypts those, given the first chunk's nonce. They are overwritten by the plain span. */
MUST_USE err *cipher_open_span(const cipher_key *key, const cipher_header *header, uint64_t nonce,
                               cipher_span plain, uint8_t *stored, size_t stored_length);
