/* What the writer and the readers of OpenPGP messages share. */
#pragma once

#include "storage/crypto/driver.h"
#include "storage/crypto/note.h"
#include "storage/crypto/pgp_keys.h"
#include "storage/crypto/pgp_packets.h"

#define PGP_BLOCK ((size_t)16)
/* The encrypted bytes begin with a random block and its last two bytes again. */
#define PGP_PREFIX_SIZE (PGP_BLOCK + 2)
/* They end with these two bytes and a SHA-1 of all before it. */
#define PGP_SEAL_OPENING "\xD3\x14"
#define PGP_SEAL_SIZE ((size_t)22)
#define PGP_DATA_VERSION 1

/* Appends a note's stored bytes. `before` is a hash of all the packets' bodies up to there. */
void pgp_note_encode(const pgp_keys *keys, const cipher_note *note, uint64_t before, buf *out);
size_t pgp_note_size(const cipher_note *note);

/* For `pgp_decrypt_blocks`. */
EVP_CIPHER_CTX *pgp_block_cipher(const data_key *key);
/* Decrypts `length` bytes, which follow a block of cipher text at `stored`. `into` may be `stored`. */
void pgp_decrypt_blocks(EVP_CIPHER_CTX *cipher, const uint8_t *stored, size_t length, uint8_t *into);

MUST_USE err *pgp_open(const cipher_opening *opening, decryptor **out);
MUST_USE err *pgp_decrypt(decryptor *d, wire in);
MUST_USE err *pgp_finish_decrypting(decryptor *d);
void pgp_release_decryptor(decryptor *d);
