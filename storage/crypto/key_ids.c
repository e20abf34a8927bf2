#include "storage/crypto/key_ids.h"

#include <errno.h>

#include "storage/crypto/kms.h"
#include "storage/crypto/pgp_keys.h"

uint64_t key_id_of_kind(cipher_kind kind, uint64_t hash)
{
    uint64_t rest = hash & ~(uint64_t)3;
    return kind == CIPHER_LIBSODIUM ? hash | 1 : kind == CIPHER_OPENPGP ? rest | 2 : rest | 4;
}

cipher_kind key_id_kind(uint64_t id)
{
    return id & 1 ? CIPHER_LIBSODIUM : id & 2 ? CIPHER_OPENPGP : CIPHER_KMS;
}

err *keyring_prepare_writer(const keyring *ring, uint64_t *id, key_ids *members)
{
    const cipher_key *key = keyring_writer(ring);
    *id = key ? key->id : 0;
    *members = (key_ids){0};
    if (!key || key->kind == CIPHER_LIBSODIUM)
        return NULL;
    if (key->kind == CIPHER_OPENPGP)
        return pgp_prepare_writer(key->pgp, id, members);
    data_key own;
    uint8_t blob[KMS_BLOB_SIZE];
    TRY(kms_own_key(key->kms, &own, blob));
    *id = own.owner;
    return NULL;
}

bool keyring_writer_needs_request(const keyring *ring)
{
    return ring->writes == CIPHER_KMS && !kms_has_own_key(keyring_writer(ring)->kms);
}

uint64_t keyring_writer_id(const keyring *ring)
{
    uint64_t id = 0;
    if (err_succeeded(keyring_prepare_writer(ring, &id, &(key_ids){0})))
        return id;
    /* Encrypting will fail for the same reason, and say so. Until then it counts as an unknown key. */
    return key_id_of_kind(keyring_writer(ring)->kind, 0);
}

err *keyring_holds(const keyring *ring, uint64_t id, bool *holds)
{
    cipher_kind kind = key_id_kind(id);
    const cipher_key *key = keyring_find(ring, kind, kind == CIPHER_LIBSODIUM ? id : 0);
    *holds = key != NULL;
    return key && kind == CIPHER_OPENPGP ? pgp_holds(key->pgp, id, holds) : NULL;
}

err *keyring_lacks(const keyring *ring, uint64_t id)
{
    if (key_id_kind(id) == CIPHER_LIBSODIUM)
        return keyring_refusal(ring, false);
    if (key_id_kind(id) == CIPHER_KMS)
        return err_hint(err_new(ERR_KEY, "it is encrypted with AWS KMS, and no such key is set"),
                        "set WALG_CSE_KMS_ID, or WALC_CSE_KMS_READ=on only to read");
    if (!pgp_keys_of(ring))
        return err_hint(err_new(ERR_KEY, "it is encrypted with OpenPGP, and no such key is set"),
                        "set WALG_PGP_KEY_PATH, or WALC_PGP_READ_KEYS_PATH only to read");
    return err_hint(err_new(ERR_KEY, "wrong key: it is encrypted to another OpenPGP key"),
                    "after a change of key, give the earlier ones in WALC_PGP_READ_KEYS_PATH; their public "
                    "halves are enough for writing");
}

err *keyring_try_writer(const keyring *ring, writer_abilities *out)
{
    const cipher_key *key = keyring_writer(ring);
    *out = (writer_abilities){true, true};
    if (key->kind != CIPHER_KMS)
        return key->kind == CIPHER_OPENPGP ? pgp_try_writer(key->pgp, out) : NULL;
    data_key own;
    uint8_t blob[KMS_BLOB_SIZE];
    TRY(kms_own_key(key->kms, &own, blob));
    return err_wrap(kms_unwrap(key->kms, blob, &own), "decrypt what this host encrypts");
}

err *key_failure_as_certain(err *e)
{
    return key_failure_is_certain(e) ? e : err_with_system_code(e, ENOKEY);
}

bool key_failure_is_certain(const err *e)
{
    return key_failure_is_for_public_key(e) || (err_is(e, ERR_KEY) && err_system_code(e) == ENOKEY);
}

err *key_failure_as_for_public_key(err *e)
{
    return err_with_system_code(e, EKEYREJECTED);
}

bool key_failure_is_for_public_key(const err *e)
{
    return err_is(e, ERR_KEY) && err_system_code(e) == EKEYREJECTED;
}
