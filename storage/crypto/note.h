/*
 * What a host can learn of an OpenPGP object without its secret key.
 *
 * A message may end with a packet that every reader passes over. In CFB a writer can choose the cipher text
 * and let the plain text be what it may, so that packet's body is stored readable. It has a checksum of the
 * stored bytes before it, and whatever the writer put here. (GnuPG fails on any packet after the message.)
 */
#pragma once

#include "base/hash.h"
#include "storage/crypto/cipher.h"

/* Enough for a history of 1,000 timelines. */
#define NOTE_TEXT_LIMIT (64 * KIB)

typedef struct {
    digest content; /* stored under a mask, so that it takes the public key to test a guess; zeros if none */
    buf text;       /* stored as it is */
} cipher_note;

void cipher_note_free(cipher_note *note);
#define AUTO_NOTE __attribute__((cleanup(cipher_note_free)))

/* The note that the encryptor will store, unless the caller leaves it empty. NULL for NULL, or in another
 * format. */
cipher_note *encryptor_note(encryptor *e);

/* Takes an OpenPGP object from its first byte. Damage is ERR_CORRUPT. */
typedef struct note_reader note_reader;
note_reader *note_reader_new(const keyring *ring);
sink note_reader_sink(note_reader *r);
/* Fills the empty `out`. `*found` is false if it has no note, or one for a public key that is not at hand. */
MUST_USE err *note_reader_finish(note_reader *r, cipher_note *out, bool *found);
void note_reader_free(note_reader *r);
