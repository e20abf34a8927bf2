/*
 * WAL-G's formats of client-side encryption, behind one interface. The key chooses the format in which an
 * object is written, and an object's first bytes tell the format in which it is read.
 */
#pragma once

#include "base/buf.h"
#include "storage/crypto/keyring.h"

/* The most bytes that may precede an object's encrypted content. */
#define CIPHER_HEADER_LIMIT (8 * KIB - 64)
/* How much of an object `decryptor_open` needs: any header, or libsodium's with its first chunk. */
#define CIPHER_OPENING_SIZE 8233
/* No encrypted object is shorter. */
#define CIPHER_SMALLEST_OBJECT 41

const char *cipher_name(cipher_kind kind);

/* An encryptor that cannot start, as when its key's service is down, says so at its first write. */
typedef struct encryptor encryptor;
encryptor *encryptor_new(const cipher_key *key, sink out);
/* The same for a backup's index, which the local key opens too. */
encryptor *encryptor_for_index(const cipher_key *key, sink out);
sink encryptor_sink(encryptor *e);
MUST_USE err *encryptor_finish(encryptor *e);
/* Accepts NULL. */
void encryptor_free(encryptor *e);

/* What a reader knows of an object before it has chosen a format. */
typedef struct {
    const keyring *keys;
    const buf *bytes; /* the first CIPHER_OPENING_SIZE or more, or all of a shorter object */
    bool looks_plain; /* they start with the magic number of the object's codec */
    bool is_index;    /* the local key may open it */
} cipher_opening;

typedef struct decryptor decryptor;
/*
 * `*out` is NULL if the object is in no format that can be recognised; without its key, libsodium's cannot.
 * ERR_KEY if it is, and its key is not at hand.
 */
MUST_USE err *decryptor_open(const cipher_opening *opening, sink plain, decryptor **out);
uint64_t decryptor_key_id(const decryptor *d);
/* Takes the stream from its first byte. Damage is ERR_CORRUPT. */
sink decryptor_sink(decryptor *d);
/* Until this has succeeded, the output is neither whole nor authentic. */
MUST_USE err *decryptor_finish(decryptor *d);
/* Accepts NULL. */
void decryptor_free(decryptor *d);

/*
 * Entering a stream at a frame. It works for what an encryptor has written, given the stream's header and a
 * nonce that was noted at the frame. What another program has written must be read from its start.
 */
bool cipher_can_be_entered(cipher_kind kind);

/* The bytes with which the stream begins. They hold no secret. */
typedef struct {
    cipher_kind kind;
    size_t length;
    uint8_t bytes[CIPHER_HEADER_LIMIT];
    uint64_t ending; /* once it is finished, a hash of those of its last bytes that entering cannot prove */
} cipher_header;

cipher_header encryptor_header(const encryptor *e);
/* For entering at the next byte. */
uint64_t encryptor_nonce(const encryptor *e);
uint64_t cipher_stored_size(const cipher_header *header, uint64_t plain_size);

typedef struct {
    uint64_t offset;
    size_t length;
} cipher_span;

/* Some of the plain bytes of a stream. */
typedef struct {
    const cipher_header *header;
    uint64_t key_id;     /* of the stream's writer */
    uint64_t plain_size; /* of the whole stream */
    cipher_span plain;   /* not empty */
    uint64_t nonce;      /* for its first byte */
} cipher_excerpt;

/* The stored bytes that it takes. At either end of the stream they include the format's own. */
cipher_span cipher_stored_span(const cipher_excerpt *excerpt);
/* Decrypts those in place, so that `stored` begins with the plain bytes. */
MUST_USE err *cipher_open_span(const keyring *ring, const cipher_excerpt *excerpt, uint8_t *stored);
