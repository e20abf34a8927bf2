/* Questions about a keyring that may have to load its keys, or to ask KMS. */
#pragma once

#include "storage/crypto/keyring.h"

/* The most OpenPGP keys that an object is encrypted to. */
#define MOST_RECIPIENTS 12

typedef struct {
    uint64_t ids[MOST_RECIPIENTS];
    size_t count;
} key_ids;

/* An id's last two bits tell the kind of its key. Those of libsodium are odd. */
uint64_t key_id_of_kind(cipher_kind kind, uint64_t hash);
cipher_kind key_id_kind(uint64_t id);

/*
 * Proves that the ring can encrypt. `*id` is as from `keyring_writer_id`. If that stands for several OpenPGP
 * keys, `members` gets their own ids, and is otherwise empty.
 */
MUST_USE err *keyring_prepare_writer(const keyring *ring, uint64_t *id, key_ids *members);
/* Whether that, or `keyring_writer_id`, would have to wait for KMS. */
bool keyring_writer_needs_request(const keyring *ring);
/* The public half of an OpenPGP key counts, and so does any key of KMS for every other. */
MUST_USE err *keyring_holds(const keyring *ring, uint64_t id, bool *holds);
/* ERR_KEY for a ring that does not hold this key. */
MUST_USE err *keyring_lacks(const keyring *ring, uint64_t id);

typedef struct {
    bool reads_own;     /* it can decrypt what it encrypts */
    bool reads_indexes; /* at least those */
    int64_t expires;    /* in seconds since 1970; 0 if never */
} writer_abilities;
/* For a ring that writes. It tries the key, so a wrong passphrase is an error. */
MUST_USE err *keyring_try_writer(const keyring *ring, writer_abilities *out);

/* Marks an ERR_KEY for an object that names its key, so that damage cannot be the cause. */
MUST_USE err *key_failure_as_certain(err *e);
bool key_failure_is_certain(const err *e);
/* Marks one, as certain too, for an object that is encrypted to an OpenPGP key that we have but cannot use.
 */
MUST_USE err *key_failure_as_for_public_key(err *e);
bool key_failure_is_for_public_key(const err *e);
