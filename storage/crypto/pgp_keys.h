/*
 * All of a keyring's OpenPGP keys, and the packets with which a message names them. The keys are parsed at
 * their first use, and unlocked only when one is needed for reading. Threads may share a set.
 */
#pragma once

#include "base/buf.h"
#include "storage/crypto/key_ids.h"
#include "storage/crypto/primitives.h"

typedef struct pgp_keys pgp_keys;

/* Only reads the files. `*out` is NULL if no such key is set. Free it after a failure too. */
MUST_USE err *pgp_keys_open(const keyring_config *config, pgp_keys **out);
void pgp_keys_free(pgp_keys *keys);
/* NULL if it has none. */
pgp_keys *pgp_keys_of(const keyring *ring);

/* These three are as in storage/crypto/key_ids.h. */
MUST_USE err *pgp_prepare_writer(pgp_keys *keys, uint64_t *id, key_ids *members);
MUST_USE err *pgp_holds(pgp_keys *keys, uint64_t id, bool *holds);
MUST_USE err *pgp_try_writer(pgp_keys *keys, writer_abilities *out);

/* Makes a message's key, and appends the packets that hold it. */
MUST_USE err *pgp_session_begin(pgp_keys *keys, bool is_index, data_key *key, buf *packets);
/* How many of these bytes are such packets, if encrypted data follows them; else 0. */
size_t pgp_session_length(const void *bytes, size_t length);
/* `keys` may be NULL. An ERR_KEY is certain. */
MUST_USE err *pgp_session_open(pgp_keys *keys, const void *packets, size_t length, bool is_index,
                               data_key *out);

/* The id of one key that is written to, once a session has begun. */
uint64_t pgp_first_recipient(const pgp_keys *keys);
/*
 * XORs 16 bytes with a mask that only the holders of that public key can compute. False if it is not among
 * the keys, which must have been used before.
 */
bool pgp_mask(const pgp_keys *keys, uint64_t id, uint64_t salt, void *bytes);
