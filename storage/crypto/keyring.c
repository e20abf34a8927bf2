#include "storage/crypto/keyring.h"

#include <sodium.h>

#include "base/file.h"
#include "base/text.h"
#include "base/wire.h"
#include "storage/crypto/kms.h"
#include "storage/crypto/pgp_keys.h"

/* WAL-G's minimum. */
#define SHORTEST_PLAIN_KEY 25
#define ID_CONTEXT "wal-c key id"

static err *decode(const char *text, const char *transform, cipher_key *key)
{
    static const char blanks[] = " \t\r\n";
    size_t length = strlen(text), got = 0;
    if (!transform || text_equal(transform, "none")) {
        memcpy(key->bytes, text, MIN(length, sizeof key->bytes));
        return length < SHORTEST_PLAIN_KEY
                   ? err_new(ERR_INVALID, "it has %zu characters, and needs at least %d", length,
                             SHORTEST_PLAIN_KEY)
                   : NULL;
    }
    int failed = text_equal(transform, "hex")
                     ? sodium_hex2bin(key->bytes, sizeof key->bytes, text, length, blanks, &got, NULL)
                     : sodium_base642bin(key->bytes, sizeof key->bytes, text, length, blanks, &got, NULL,
                                         sodium_base64_VARIANT_ORIGINAL);
    return failed || got != sizeof key->bytes ? err_new(ERR_INVALID, "it is not 32 bytes in %s", transform)
                                              : NULL;
}

static err *start_libsodium(void)
{
    return sodium_init() < 0 ? err_new(ERR_SYSTEM, "libsodium cannot start") : NULL;
}

static err *add_key(keyring *ring, const char *text, const char *transform)
{
    cipher_key key = {CIPHER_LIBSODIUM};
    uint8_t id[crypto_generichash_BYTES_MIN];
    TRY(start_libsodium());
    TRY(err_hint(decode(text, transform, &key),
                 "`openssl rand -hex 32` makes a key, for WALG_LIBSODIUM_KEY_TRANSFORM=hex"));
    crypto_generichash(id, sizeof id, (const uint8_t *)ID_CONTEXT, strlen(ID_CONTEXT), key.bytes,
                       sizeof key.bytes);
    key.id = key_id_of_kind(CIPHER_LIBSODIUM, load_u64(id));
    VEC_PUSH(&ring->keys, key);
    return NULL;
}

/* Each may name its own transform, as in "hex:00ff". */
static err *add_read_keys(keyring *ring, char *list, const char *separators, const char *usual)
{
    static const char *const transforms[] = {"none", "hex", "base64"};
    unsigned number = 0;
    for (char *text; (text = strsep(&list, separators));) {
        const char *named = NULL;
        if (!*(text = text_trim(text)))
            continue;
        size_t length = strcspn(text, ":");
        for (size_t i = 0; i < COUNT_OF(transforms) && text[length]; i++)
            if (length == strlen(transforms[i]) && text_starts_with(text, transforms[i]))
                named = transforms[i];
        number++;
        TRY(err_wrap(add_key(ring, named ? text + length + 1 : text, named ? named : usual), "read key %u",
                     number));
    }
    return NULL;
}

err *key_file_read(const char *path, buf *content)
{
    /* The usual error would quote it. */
    if (strstr(path, "-----BEGIN"))
        return err_hint(err_new(ERR_INVALID, "the path of a key file is a key itself"),
                        "WALG_PGP_KEY takes the key, and WALG_PGP_KEY_PATH the name of its file");
    return err_as(ERR_INVALID, err_wrap(file_read_all(path, content), "read the key file"));
}

static err *read_key_file(const char *path, char **text)
{
    buf content = {0};
    err *e = key_file_read(path, &content);
    *text = buf_take(&content);
    return e;
}

static err *load_libsodium(const keyring_config *config, keyring *out)
{
    AUTO_FREE char *from_file = NULL;
    AUTO_FREE char *listed = str_copy(config->read_keys);
    AUTO_FREE char *listed_in_file = NULL;
    if (config->key_path && !config->key)
        TRY(read_key_file(config->key_path, &from_file));
    if (config->key || config->key_path)
        TRY(err_wrap(add_key(out, config->key ? config->key : text_trim(from_file), config->transform),
                     "the libsodium key"));
    if (config->read_keys_path)
        TRY(read_key_file(config->read_keys_path, &listed_in_file));
    TRY(add_read_keys(out, listed, ", \t\n", config->transform));
    return err_wrap(add_read_keys(out, listed_in_file, "\n", config->transform), "\"%s\"",
                    config->read_keys_path ? config->read_keys_path : "");
}

/* In WAL-G's order. The keys of the kinds that lose only read. */
cipher_kind keyring_kind_to_write(const keyring_config *config)
{
    return config->pgp_key || config->pgp_key_path ? CIPHER_OPENPGP
           : config->kms_key                       ? CIPHER_KMS
           : config->key || config->key_path       ? CIPHER_LIBSODIUM
                                                   : 0;
}

/* They show that encryption was meant. A variable that is empty, as when a secret is missing, counts as not
 * set. */
static err *refuse_settings_without_key(const keyring_config *config)
{
    if (config->pgp_passphrase && !config->pgp_read_keys_path && !config->gpg_key_id)
        return err_hint(
            err_new(ERR_INVALID, "there is a passphrase for an OpenPGP key, and no such key is set"),
            "set WALG_PGP_KEY_PATH or WALG_PGP_KEY; to store plain text, unset WALG_PGP_KEY_PASSPHRASE");
    if (config->kms_region && !config->kms_reads)
        return err_hint(err_new(ERR_INVALID, "there is a region for a key of KMS, and no such key is set"),
                        "set WALG_CSE_KMS_ID; to store plain text, unset WALG_CSE_KMS_REGION");
    return NULL;
}

err *keyring_load(const keyring_config *config, keyring *out)
{
    *out = (keyring){.writes = keyring_kind_to_write(config)};
    TRY(out->writes ? NULL : refuse_settings_without_key(config));
    TRY(load_libsodium(config, out));
    kms *client = kms_new(config);
    if (client)
        VEC_PUSH(&out->keys, (cipher_key){CIPHER_KMS, .kms = client});
    pgp_keys *pgp = NULL;
    err *e = pgp_keys_open(config, &pgp);
    if (pgp)
        VEC_PUSH(&out->keys, (cipher_key){CIPHER_OPENPGP, .pgp = pgp});
    return e || out->keys.count == 0 ? e : start_libsodium();
}

void keyring_free(keyring *ring)
{
    VEC_EACH (key, &ring->keys) {
        pgp_keys_free(key->pgp);
        kms_free(key->kms);
        sodium_memzero(key, sizeof *key);
    }
    VEC_FREE(&ring->keys);
}

const cipher_key *keyring_writer(const keyring *ring)
{
    VEC_EACH (key, &ring->keys)
        if (key->kind == ring->writes)
            return key;
    return NULL;
}

const cipher_key *keyring_find(const keyring *ring, cipher_kind kind, uint64_t id)
{
    VEC_EACH (key, &ring->keys)
        if (key->kind == kind && key->id == id)
            return key;
    return NULL;
}

err *keyring_refusal(const keyring *ring, bool may_be_damage)
{
    const char *doubt = may_be_damage ? " (or its first bytes are damaged)" : "";
    if (ring->keys.count == 0)
        return err_hint(err_new(ERR_KEY, "it is encrypted, and no key is set%s", doubt),
                        "set WALG_LIBSODIUM_KEY or WALG_LIBSODIUM_KEY_PATH, or the OpenPGP or KMS key");
    return err_hint(err_new(ERR_KEY, "wrong key: it is encrypted with another%s", doubt),
                    "check the key and WALG_LIBSODIUM_KEY_TRANSFORM; after a change of key, give the earlier "
                    "ones in WALC_LIBSODIUM_READ_KEYS");
}

err *key_failure_copy(const err *e)
{
    err_kind kind = ERR_INVALID;
    while (!err_is(e, kind))
        kind++;
    err *copy = err_with_system_code(err_new(kind, "%s", err_message(e)), err_system_code(e));
    return err_advice(e) ? err_hint(copy, "%s", err_advice(e)) : copy;
}
