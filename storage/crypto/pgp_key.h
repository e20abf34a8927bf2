/* One OpenPGP key or subkey that can encrypt. librnp reads it from its text, and OpenSSL uses it. */
#pragma once

#include "base/wire.h"

#define PGP_FINGERPRINT_SIZE 20
#define PGP_KEY_ID_SIZE 8

enum { PGP_RSA = 1, PGP_RSA_ENCRYPT_ONLY = 2, PGP_ELGAMAL = 16, PGP_ECDH = 18 };

/* What a setting or a file holds. */
typedef struct {
    buf text;
    const char *passphrase; /* may be NULL */
    const char *name, *passphrase_setting;
} pgp_source;

typedef struct {
    const pgp_source *source;
    uint8_t fingerprint[PGP_FINGERPRINT_SIZE];
    uint8_t owner[32]; /* a hash of the primary key's public packet */
    int algorithm;
    buf public_fields;
    buf secret_fields; /* empty until it is unlocked */
    bool has_secret;
    bool is_preferred; /* of its primary key's, the one to encrypt to */
    int64_t expires;   /* in seconds since 1970; 0 if never */
    err *unlock_failure;
} pgp_key;
typedef VEC(pgp_key) pgp_key_list;

static inline const uint8_t *pgp_key_id(const pgp_key *key)
{
    return key->fingerprint + PGP_FINGERPRINT_SIZE - PGP_KEY_ID_SIZE;
}

/* Appends the source's keys. With `for_writing`, each primary key must have one that may be encrypted to. */
MUST_USE err *pgp_import(const pgp_source *source, bool for_writing, pgp_key_list *out);
/* Fills in the secret fields of a key that has them. ERR_KEY without the right passphrase. */
MUST_USE err *pgp_unlock(pgp_key *key);
void pgp_key_free(pgp_key *key);

/* Appends the algorithm's fields of a session key packet, which hold `message`. */
MUST_USE err *pgp_wrap(const pgp_key *key, const buf *message, buf *fields);
/* The reverse, with an unlocked key. False if the fields are damaged, or are for another key. */
bool pgp_unwrap(const pgp_key *key, wire fields, buf *message);

/* Overwrites the content, and frees it. */
void secret_free(buf *secret);
#define AUTO_SECRET __attribute__((cleanup(secret_free)))
