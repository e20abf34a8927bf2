/* The keys of client-side encryption: one to write with, and any number that only read. */
#pragma once

#include "base/buf.h"
#include "base/mem.h"

/* Any of them may be NULL. */
typedef struct {
    const char *key, *key_path; /* libsodium's */
    const char *transform;      /* "none", "hex" or "base64" */
    const char *read_keys;      /* separated by white space or commas */
    const char *read_keys_path; /* one a line */
    const char *pgp_key, *pgp_key_path, *pgp_passphrase;
    const char *pgp_read_keys_path, *pgp_read_keys_passphrase;
    const char *gpg_key_id; /* only refused, unless an OpenPGP key outranks it */
    const char *local_key_path;
    const char *kms_key, *kms_region, *kms_endpoint;
    bool kms_reads;
} keyring_config;

/* The numbers are stored. */
typedef enum { CIPHER_LIBSODIUM = 1, CIPHER_OPENPGP = 2, CIPHER_KMS = 3, CIPHER_KINDS } cipher_kind;

/* A libsodium key, or all the keys of another kind. */
typedef struct {
    cipher_kind kind;
    uint8_t bytes[32];
    uint64_t id; /* names the key without revealing it; 0 for the other kinds */
    struct pgp_keys *pgp;
    struct kms *kms;
} cipher_key;

/* All zeros has no key. */
typedef struct {
    VEC(cipher_key) keys;
    cipher_kind writes; /* with the first key of this kind; 0 if with none */
} keyring;

/* 0 if what is written would stay unencrypted. */
cipher_kind keyring_kind_to_write(const keyring_config *config);
/* No error quotes a key. Free `out` after a failure too. */
MUST_USE err *keyring_load(const keyring_config *config, keyring *out);
void keyring_free(keyring *ring);

/* NULL if what is written stays unencrypted. */
const cipher_key *keyring_writer(const keyring *ring);
/* 0 likewise. It may have to load the key, or ask KMS; see storage/crypto/key_ids.h. */
uint64_t keyring_writer_id(const keyring *ring);
/* NULL if it has none with this id. */
const cipher_key *keyring_find(const keyring *ring, cipher_kind kind, uint64_t id);
/* ERR_KEY, for something encrypted that none of the keys opens. */
MUST_USE err *keyring_refusal(const keyring *ring, bool may_be_damage);

/* For a failure that is reported more than once. */
MUST_USE err *key_failure_copy(const err *e);
/* A missing file is ERR_INVALID, so that nobody takes it for a missing object. */
MUST_USE err *key_file_read(const char *path, buf *content);
