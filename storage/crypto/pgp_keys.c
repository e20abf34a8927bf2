/*
 * A message has a key of its own, which a packet at its start wraps for each recipient.
 *
 * A backup's index has one more such packet, for the local key. To other programs that is a passphrase, which
 * they do not need. The format cannot tell a wrong passphrase from damage, so the packet's salt is a keyed
 * hash of the message's key, which can.
 */
#include "storage/crypto/pgp_keys.h"

#include <inttypes.h>
#include <sodium.h>
#include <time.h>

#include "base/log.h"
#include "base/text.h"
#include "storage/crypto/cipher.h"
#include "storage/crypto/pgp_key.h"
#include "storage/crypto/pgp_packets.h"

#define SESSION_VERSION 3
#define AES_128 7
#define AES_256 9
/* Version 4, AES-256, and a key that is the salted SHA-256 of the passphrase. */
#define LOCAL_OPENING "\x04\x09\x01\x08"
#define SALT_SIZE 8
/* The passphrase is not stretched, so it must be random. */
#define SHORTEST_LOCAL_KEY 32

struct pgp_keys {
    pgp_source writing, reading; /* either may have no name, and is then not set */
    buf local;
    key_cache *sessions;

    pthread_mutex_t lock; /* guards loading and unlocking */
    bool is_loaded, has_warned;
    err *failure;
    pgp_key_list all;
    key_ids recipients;
};

/* WAL-G's variable may have a backslash and an n for each line break. */
static void append_unescaped(buf *out, const char *text)
{
    for (; *text; text++) {
        bool is_break = text_starts_with(text, "\\n");
        buf_putc(out, is_break ? '\n' : *text);
        text += is_break;
    }
}

static err *read_local_key(const char *path, buf *out)
{
    AUTO_SECRET buf content = {0};
    TRY(key_file_read(path, &content));
    buf_puts(out, content.data ? text_trim(content.data) : "");
    if (out->length >= SHORTEST_LOCAL_KEY)
        return NULL;
    return err_hint(err_new(ERR_INVALID, "the local key has %zu characters, and needs at least %d",
                            out->length, SHORTEST_LOCAL_KEY),
                    "`openssl rand -hex 32` makes one");
}

err *pgp_keys_open(const keyring_config *config, pgp_keys **out)
{
    bool writes = config->pgp_key || config->pgp_key_path;
    *out = NULL;
    if (!writes && config->gpg_key_id)
        return err_hint(
            err_new(ERR_INVALID, "WALG_GPG_KEY_ID or WALE_GPG_KEY_ID asks for encryption with GnuPG's "
                                 "keyring, which wal-c does not open"),
            "nothing was written unencrypted; export the key with `gpg --armor --export-secret-keys`, "
            "or only its public half with `--export`, and set WALG_PGP_KEY_PATH");
    if (!writes && !config->pgp_read_keys_path)
        return config->local_key_path
                   ? err_hint(err_new(ERR_INVALID, "a local key encrypts nothing by itself"),
                              "set --pgp-key-path too, or leave out --local-key-path")
                   : NULL;
    pgp_keys *keys = *out = NEW(pgp_keys);
    pthread_mutex_init(&keys->lock, NULL);
    keys->sessions = key_cache_new();
    if (writes)
        keys->writing =
            (pgp_source){{0}, config->pgp_passphrase, "the OpenPGP key", "WALG_PGP_KEY_PASSPHRASE"};
    if (config->pgp_key)
        append_unescaped(&keys->writing.text, config->pgp_key);
    else if (writes)
        TRY(key_file_read(config->pgp_key_path, &keys->writing.text));
    if (config->pgp_read_keys_path) {
        const char *own = config->pgp_read_keys_passphrase;
        keys->reading = (pgp_source){
            {0}, own ? own : config->pgp_passphrase, "the OpenPGP read key", "WALC_PGP_READ_KEYS_PASSPHRASE"};
        TRY(key_file_read(config->pgp_read_keys_path, &keys->reading.text));
    }
    return config->local_key_path ? read_local_key(config->local_key_path, &keys->local) : NULL;
}

void pgp_keys_free(pgp_keys *keys)
{
    if (!keys)
        return;
    VEC_EACH (key, &keys->all)
        pgp_key_free(key);
    VEC_FREE(&keys->all);
    secret_free(&keys->writing.text);
    secret_free(&keys->reading.text);
    secret_free(&keys->local);
    key_cache_free(keys->sessions);
    err_free(keys->failure);
    free(keys);
}

pgp_keys *pgp_keys_of(const keyring *ring)
{
    const cipher_key *key = keyring_find(ring, CIPHER_OPENPGP, 0);
    return key ? key->pgp : NULL;
}

/* The same for all subkeys, so that adding one is no change of key. */
static uint64_t id_of(const pgp_key *key)
{
    return key_id_of_kind(CIPHER_OPENPGP, load_u64(key->owner));
}

static err *import_all(pgp_keys *keys)
{
    TRY(keys->writing.name ? pgp_import(&keys->writing, true, &keys->all) : NULL);
    VEC_EACH (key, &keys->all) {
        if (key->is_preferred && keys->recipients.count == MOST_RECIPIENTS)
            return err_new(ERR_INVALID, "there are more than %d OpenPGP keys to encrypt to", MOST_RECIPIENTS);
        if (key->is_preferred)
            keys->recipients.ids[keys->recipients.count++] = id_of(key);
    }
    return keys->reading.name ? pgp_import(&keys->reading, false, &keys->all) : NULL;
}

static err *load(pgp_keys *keys)
{
    pthread_mutex_lock(&keys->lock);
    if (!keys->is_loaded)
        keys->failure = import_all(keys);
    keys->is_loaded = true;
    pthread_mutex_unlock(&keys->lock);
    return keys->failure ? key_failure_copy(keys->failure) : NULL;
}

static err *unlock(pgp_keys *keys, pgp_key *key)
{
    pthread_mutex_lock(&keys->lock);
    if (key->secret_fields.length == 0 && !key->unlock_failure)
        key->unlock_failure = pgp_unlock(key);
    pthread_mutex_unlock(&keys->lock);
    return key->unlock_failure ? key_failure_copy(key->unlock_failure) : NULL;
}

static uint64_t writer_id(const pgp_keys *keys)
{
    uint64_t all = 0;
    for (size_t i = 0; i < keys->recipients.count; i++)
        all ^= keys->recipients.ids[i];
    return key_id_of_kind(CIPHER_OPENPGP, all);
}

static int64_t first_expiry(const pgp_keys *keys)
{
    int64_t first = 0;
    VEC_EACH (key, &keys->all)
        if (key->is_preferred && key->expires && (!first || key->expires < first))
            first = key->expires;
    return first;
}

err *pgp_prepare_writer(pgp_keys *keys, uint64_t *id, key_ids *members)
{
    TRY(load(keys));
    *id = writer_id(keys);
    *members = keys->recipients.count > 1 ? keys->recipients : (key_ids){0};
    pthread_mutex_lock(&keys->lock);
    if (!keys->has_warned && first_expiry(keys) && first_expiry(keys) < time(NULL)) {
        log_warning("the OpenPGP key has expired; wal-c still encrypts to it, and WAL-G would not");
        keys->has_warned = true;
    }
    pthread_mutex_unlock(&keys->lock);
    return NULL;
}

static const pgp_key *find(const pgp_keys *keys, uint64_t id)
{
    VEC_EACH (key, &keys->all)
        if (id_of(key) == id)
            return key;
    return NULL;
}

err *pgp_holds(pgp_keys *keys, uint64_t id, bool *holds)
{
    TRY(load(keys));
    *holds = find(keys, id) || (keys->recipients.count > 0 && id == writer_id(keys));
    return NULL;
}

uint64_t pgp_first_recipient(const pgp_keys *keys)
{
    return keys->recipients.ids[0];
}

bool pgp_mask(const pgp_keys *keys, uint64_t id, uint64_t salt, void *bytes)
{
    const pgp_key *key = find(keys, id);
    uint8_t mask[16];
    if (!key)
        return false;
    crypto_generichash(mask, sizeof mask, (const uint8_t *)&salt, sizeof salt, key->owner, sizeof key->owner);
    for (size_t i = 0; i < sizeof mask; i++)
        ((uint8_t *)bytes)[i] ^= mask[i];
    return true;
}

static uint16_t checksum_of(const data_key *key)
{
    unsigned sum = 0;
    for (size_t i = 0; i < key->length; i++)
        sum += key->bytes[i];
    return (uint16_t)sum;
}

static err *put_for_recipient(const pgp_key *recipient, const data_key *key, buf *packets)
{
    AUTO_SECRET buf message = {0};
    AUTO_BUF buf body = {0};
    buf_putc(&message, AES_128);
    buf_append(&message, key->bytes, key->length);
    wire_put(&message, __builtin_bswap16(checksum_of(key)), 2);
    buf_putc(&body, SESSION_VERSION);
    buf_append(&body, pgp_key_id(recipient), PGP_KEY_ID_SIZE);
    buf_putc(&body, (char)recipient->algorithm);
    TRY(pgp_wrap(recipient, &message, &body));
    pgp_put_packet(packets, PGP_PUBLIC_KEY_SESSION, &body);
    return NULL;
}

/* A cipher's number and its key, as the local key's packet holds them. */
typedef struct {
    uint8_t bytes[1 + 16];
} local_message;

static void derive_salt(const pgp_keys *keys, const local_message *message, uint8_t *salt)
{
    uint8_t key[crypto_generichash_KEYBYTES], hash[crypto_generichash_BYTES];
    crypto_generichash(key, sizeof key, (const uint8_t *)keys->local.data, keys->local.length, NULL, 0);
    crypto_generichash(hash, sizeof hash, message->bytes, sizeof message->bytes, key, sizeof key);
    memcpy(salt, hash, SALT_SIZE);
}

static void convert_local(const pgp_keys *keys, const uint8_t *salt, bool encrypts, local_message *message)
{
    AUTO_SECRET buf salted = {0};
    uint8_t key[crypto_hash_sha256_BYTES], zeros[16] = {0};
    int length = 0;
    buf_append(&salted, salt, SALT_SIZE);
    buf_append(&salted, keys->local.data, keys->local.length);
    crypto_hash_sha256(key, (const uint8_t *)salted.data, salted.length);
    EVP_CIPHER_CTX *context = mem_required(EVP_CIPHER_CTX_new());
    openssl_must(EVP_CipherInit_ex(context, EVP_aes_256_cfb128(), NULL, key, zeros, encrypts));
    openssl_must(EVP_CipherUpdate(context, message->bytes, &length, message->bytes, sizeof message->bytes));
    EVP_CIPHER_CTX_free(context);
}

static void put_for_local_key(const pgp_keys *keys, const data_key *key, buf *packets)
{
    AUTO_BUF buf body = {0};
    local_message message = {{AES_128}};
    uint8_t salt[SALT_SIZE];
    memcpy(message.bytes + 1, key->bytes, key->length);
    derive_salt(keys, &message, salt);
    convert_local(keys, salt, true, &message);
    buf_puts(&body, LOCAL_OPENING);
    buf_append(&body, salt, sizeof salt);
    buf_append(&body, &message, sizeof message);
    pgp_put_packet(packets, PGP_PASSWORD_SESSION, &body);
}

static bool open_with_local_key(const pgp_keys *keys, wire packets, data_key *out)
{
    for (pgp_piece packet; pgp_next_packet(&packets, &packet);) {
        const uint8_t *opening = wire_take(&packet.body, strlen(LOCAL_OPENING));
        const uint8_t *salt = wire_take(&packet.body, SALT_SIZE);
        local_message message;
        uint8_t expected[SALT_SIZE];
        if (packet.tag != PGP_PASSWORD_SESSION || !opening || !salt || packet.body.left != sizeof message)
            continue;
        memcpy(&message, packet.body.at, sizeof message);
        convert_local(keys, salt, false, &message);
        derive_salt(keys, &message, expected);
        if (sodium_memcmp(salt, expected, SALT_SIZE) != 0)
            continue;
        *out = (data_key){.length = sizeof message - 1};
        memcpy(out->bytes, message.bytes + 1, out->length);
        return true;
    }
    return false;
}

err *pgp_session_begin(pgp_keys *keys, bool is_index, data_key *key, buf *packets)
{
    TRY(load(keys));
    *key = (data_key){.length = 16};
    randombytes_buf(key->bytes, key->length);
    VEC_EACH (recipient, &keys->all)
        TRY(recipient->is_preferred ? put_for_recipient(recipient, key, packets) : NULL);
    if (is_index && keys->local.length > 0)
        put_for_local_key(keys, key, packets);
    return packets->length < CIPHER_HEADER_LIMIT
               ? NULL
               : err_new(ERR_INVALID, "the OpenPGP keys are too many for their size");
}

typedef struct {
    const uint8_t *key_id;
    int algorithm;
    wire fields;
} address;

static bool parse_address(pgp_piece packet, address *out)
{
    uint64_t version = wire_get(&packet.body, 1);
    out->key_id = wire_take(&packet.body, PGP_KEY_ID_SIZE);
    out->algorithm = (int)wire_get(&packet.body, 1);
    out->fields = packet.body;
    return packet.tag == PGP_PUBLIC_KEY_SESSION && version == SESSION_VERSION && !packet.body.failed;
}

size_t pgp_session_length(const void *bytes, size_t length)
{
    bool has_address = false;
    for (wire in = {bytes, length}; in.left > 0;) {
        size_t before = length - in.left;
        pgp_piece packet;
        address to;
        bool is_whole = pgp_next_packet(&in, &packet), is_address = is_whole && parse_address(packet, &to);
        if (packet.tag == PGP_PROTECTED_DATA || packet.tag == PGP_UNPROTECTED_DATA ||
            packet.tag == PGP_AEAD_DATA)
            return has_address ? before : 0;
        /* Each test makes it less likely that other bytes pass for a message. */
        if (is_address && to.algorithm != PGP_RSA && to.algorithm != PGP_RSA_ENCRYPT_ONLY &&
            to.algorithm != PGP_ELGAMAL && to.algorithm != PGP_ECDH && !has_address)
            return 0;
        if (!is_address && !(is_whole && (packet.tag == PGP_PASSWORD_SESSION || packet.tag == PGP_MARKER)))
            return 0;
        has_address |= is_address;
    }
    return 0;
}

/* Leaves `out` empty if the packet is not for this key, or is damaged. */
static err *open_address(pgp_keys *keys, pgp_key *key, const address *to, data_key *out)
{
    AUTO_SECRET buf message = {0};
    TRY(unlock(keys, key));
    if (!pgp_unwrap(key, to->fields, &message) || message.length < 3 ||
        message.length > 3 + sizeof out->bytes)
        return NULL;
    data_key found = {.length = message.length - 3, .owner = id_of(key)};
    int cipher = (uint8_t)message.data[0];
    memcpy(found.bytes, message.data + 1, found.length);
    if (__builtin_bswap16(load_u16(message.data + 1 + found.length)) != checksum_of(&found))
        return NULL;
    if (cipher < AES_128 || cipher > AES_256 || found.length != 16 + 8 * (size_t)(cipher - AES_128))
        return key_failure_as_certain(
            err_new(ERR_KEY, "it is encrypted with OpenPGP's cipher %d, and wal-c reads only AES", cipher));
    for (size_t i = 0; i < keys->recipients.count; i++)
        found.owner = keys->recipients.ids[i] == id_of(key) ? writer_id(keys) : found.owner;
    *out = found;
    return NULL;
}

typedef struct {
    pgp_keys *keys;
    data_key found;
    err *failure;         /* the first of a key that the message names */
    bool has_public_half; /* of such a key */
} search;

static void try_named(search *s, const address *to)
{
    VEC_EACH (key, &s->keys->all) {
        if (s->found.length || memcmp(to->key_id, pgp_key_id(key), PGP_KEY_ID_SIZE) != 0)
            continue;
        s->has_public_half = true;
        if (!key->has_secret)
            continue;
        err *e = open_address(s->keys, key, to, &s->found);
        if (!e && !s->found.length)
            e = err_new(ERR_CORRUPT, "the encrypted data has a damaged header");
        s->failure = err_first(s->failure, e);
    }
}

/* A message may leave its recipients' ids zero. If any other id is wrong, it is damaged. */
static void try_unnamed(search *s, const address *to)
{
    bool is_hidden = load_u64(to->key_id) == 0;
    VEC_EACH (key, &s->keys->all) {
        data_key found = {0};
        if (s->found.length || !key->has_secret || key->algorithm != to->algorithm)
            continue;
        s->failure = err_first(s->failure, err_ignore_if(!is_hidden, open_address(s->keys, key, to, &found)));
        if (is_hidden)
            s->found = found;
        else if (found.length)
            s->failure =
                err_first(s->failure, err_new(ERR_CORRUPT, "the encrypted data has a damaged header"));
    }
}

static void for_each_address(search *s, wire packets, void (*visit)(search *, const address *))
{
    address to;
    for (pgp_piece packet; pgp_next_packet(&packets, &packet);)
        if (parse_address(packet, &to))
            visit(s, &to);
}

static err *refuse(const search *s, wire packets)
{
    address to;
    uint64_t id = 0;
    for (pgp_piece packet; !id && pgp_next_packet(&packets, &packet);)
        id = parse_address(packet, &to) ? __builtin_bswap64(load_u64(to.key_id)) : 0;
    if (!s->keys)
        return err_hint(
            err_new(ERR_KEY, "it is encrypted to OpenPGP key %016" PRIX64 ", and no such key is set", id),
            "set WALG_PGP_KEY_PATH to the secret key, or WALC_PGP_READ_KEYS_PATH only to read");
    if (s->has_public_half)
        return key_failure_as_for_public_key(
            err_hint(err_new(ERR_KEY, "it is encrypted, and this host has only the public OpenPGP key"),
                     "set WALG_PGP_KEY_PATH to the secret key, or run this where that is"));
    return err_hint(err_new(ERR_KEY, "wrong key: it is encrypted to OpenPGP key %016" PRIX64, id),
                    "after a change of key, give the earlier ones in WALC_PGP_READ_KEYS_PATH");
}

err *pgp_session_open(pgp_keys *keys, const void *packets, size_t length, bool is_index, data_key *out)
{
    wire all = {packets, length};
    search s = {keys};
    if (!keys)
        return key_failure_as_certain(refuse(&s, all));
    if (key_cache_get(keys->sessions, packets, length, out) ||
        (is_index && keys->local.length > 0 && open_with_local_key(keys, all, out)))
        return NULL;
    TRY(load(keys));
    for_each_address(&s, all, try_named);
    if (!s.found.length && !s.has_public_half)
        for_each_address(&s, all, try_unnamed);
    if (!s.found.length)
        return s.failure ? s.failure : key_failure_as_certain(refuse(&s, all));
    err_free(s.failure);
    key_cache_put(keys->sessions, packets, length, &s.found);
    *out = s.found;
    return NULL;
}

err *pgp_try_writer(pgp_keys *keys, writer_abilities *out)
{
    AUTO_BUF buf packets = {0};
    data_key key;
    TRY(pgp_session_begin(keys, false, &key, &packets));
    err *e = pgp_session_open(keys, packets.data, packets.length, false, &key);
    *out = (writer_abilities){!e, !e || keys->local.length > 0, first_expiry(keys)};
    VEC_EACH (tried, &keys->all)
        if (tried->unlock_failure && tried->source->passphrase)
            return e;
    return err_ignore(ERR_KEY, e);
}
