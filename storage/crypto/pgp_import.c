/*
 * Reads OpenPGP keys with librnp, which checks their signatures and takes off their passphrases.
 *
 * Of each primary key we encrypt to the newest subkey that is valid. One that has merely expired is used if
 * there is no other, because a date that passes must not stop the archiving of WAL. A revoked key is refused.
 */
#include <dlfcn.h>
#include <rnp/rnp.h>
#include <sodium.h>

#include "base/lazy.h"
#include "base/text.h"
#include "storage/crypto/key_ids.h"
#include "storage/crypto/pgp_key.h"
#include "storage/crypto/pgp_packets.h"

#define LIBRARY "librnp.so.0"
#define RNP(function) LAZY(LIBRARY, rnp_##function)
#define KEY_VERSION 4
#define NEVER UINT32_MAX
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

void secret_free(buf *secret)
{
    if (secret->data)
        sodium_memzero(secret->data, secret->capacity);
    buf_free(secret);
}

void pgp_key_free(pgp_key *key)
{
    buf_free(&key->public_fields);
    secret_free(&key->secret_fields);
    err_free(key->unlock_failure);
}

static void close_library(rnp_ffi_t *ffi)
{
    if (*ffi)
        RNP(ffi_destroy)(*ffi);
}
#define AUTO_FFI __attribute__((cleanup(close_library)))

static void close_handle(rnp_key_handle_t *handle)
{
    RNP(key_handle_destroy)(*handle);
}
#define AUTO_HANDLE __attribute__((cleanup(close_handle)))

/* A key that was pasted or saved by an editor may have gained indentation or a byte order mark. */
static void copy_without_margins(const buf *key, buf *out)
{
    const char *at = buf_text(key);
    /* This also makes all the room at once, so that growing leaves no copy of the secret behind. */
    buf_append(out, at, key->length);
    if (strlen(at) != key->length || !strstr(at, "-----BEGIN PGP "))
        return;
    buf_truncate(out, 0);
    while (*at) {
        if (text_starts_with(at, BYTE_ORDER_MARK))
            at += strlen(BYTE_ORDER_MARK);
        at += strspn(at, " \t");
        size_t length = strcspn(at, "\n");
        length += at[length] == '\n';
        buf_append(out, at, length);
        at += length;
    }
}

static err *load(const pgp_source *source, rnp_ffi_t *ffi)
{
    if (!dlopen(LIBRARY, RTLD_NOW | RTLD_NODELETE))
        return err_hint(err_new(ERR_SYSTEM, "OpenPGP needs librnp: %s", dlerror()),
                        "install the package librnp0, or librnp where that is its name");
    AUTO_SECRET buf text = {0};
    copy_without_margins(&source->text, &text);
    rnp_input_t input = NULL;
    rnp_result_t result = RNP(ffi_create)(ffi, "GPG", "GPG");
    /* Old keys sign themselves with SHA-1. We trust the file, so a forged signature is no concern. */
    if (!result)
        RNP(remove_security_rule)(*ffi, RNP_FEATURE_HASH_ALG, "SHA1", 0, RNP_SECURITY_REMOVE_ALL, 0, NULL);
    if (!result)
        result = RNP(input_from_memory)(&input, (const uint8_t *)buf_text(&text), text.length, false);
    if (!result)
        result = RNP(import_keys)(*ffi, input, RNP_LOAD_SAVE_PUBLIC_KEYS | RNP_LOAD_SAVE_SECRET_KEYS, NULL);
    RNP(input_destroy)(input);
    if (!result)
        return NULL;
    return err_hint(
        err_new(ERR_INVALID, "it is no OpenPGP key of version 4 (%s)", RNP(result_to_string)(result)),
        "WALG_PGP_KEY, or the key file, must hold what `gpg --armor --export` or `gpg --armor "
        "--export-secret-keys` writes, with its line breaks and not as UTF-16");
}

static bool is(rnp_result_t (*question)(rnp_key_handle_t, bool *), rnp_key_handle_t handle)
{
    bool answer = false;
    return question(handle, &answer) == 0 && answer;
}

/* Appends the body of the key's packet. */
static bool get_packet(rnp_result_t (*get)(rnp_key_handle_t, uint8_t **, size_t *), rnp_key_handle_t handle,
                       buf *out)
{
    uint8_t *bytes = NULL;
    size_t length = 0;
    pgp_piece packet;
    if (get(handle, &bytes, &length) != 0)
        return false;
    bool is_whole = pgp_next_packet(&(wire){bytes, length}, &packet);
    if (is_whole)
        buf_append(out, packet.body.at, packet.body.left);
    sodium_memzero(bytes, length);
    RNP(buffer_destroy)(bytes);
    return is_whole;
}

/* A key's packet has its version, its time and its algorithm before these. */
#define FIELDS_AT 6

static bool describe(rnp_key_handle_t handle, pgp_key *out)
{
    AUTO_BUF buf packet = {0};
    char *hex = NULL;
    if (!get_packet(RNP(get_public_key_data), handle, &packet) || packet.length <= FIELDS_AT ||
        packet.data[0] != KEY_VERSION || RNP(key_get_fprint)(handle, &hex) != 0)
        return false;
    sodium_hex2bin(out->fingerprint, sizeof out->fingerprint, hex, strlen(hex), NULL, NULL, NULL);
    RNP(buffer_destroy)(hex);
    out->algorithm = (uint8_t)packet.data[FIELDS_AT - 1];
    if (out->algorithm != PGP_RSA && out->algorithm != PGP_RSA_ENCRYPT_ONLY &&
        out->algorithm != PGP_ELGAMAL && out->algorithm != PGP_ECDH)
        return false;
    buf_append(&out->public_fields, packet.data + FIELDS_AT, packet.length - FIELDS_AT);
    out->has_secret = is(RNP(key_have_secret), handle);
    return true;
}

/* 0 if its signatures were never good, or it is revoked. */
static uint32_t good_until(rnp_key_handle_t handle)
{
    uint32_t until = 0;
    return is(RNP(key_is_revoked), handle) || RNP(key_valid_till)(handle, &until) != 0 ? 0 : until;
}

/* The higher, the better to encrypt to; 0 if it must not be. */
static uint64_t rank(rnp_key_handle_t handle)
{
    bool encrypts = false;
    uint32_t created = 0;
    RNP(key_allows_usage)(handle, "encrypt", &encrypts);
    RNP(key_get_creation)(handle, &created);
    if (!encrypts || !good_until(handle))
        return 0;
    return (uint64_t)is(RNP(key_is_valid), handle) << 34 | (uint64_t)is(RNP(key_is_sub), handle) << 33 |
           ((uint64_t)created + 1);
}

static err *add_family(const pgp_source *source, rnp_key_handle_t primary, bool for_writing,
                       pgp_key_list *out)
{
    AUTO_BUF buf packet = {0};
    size_t subkeys = 0, preferred = 0;
    uint64_t best = 0;
    get_packet(RNP(get_public_key_data), primary, &packet);
    RNP(key_get_subkey_count)(primary, &subkeys);
    for (size_t i = 0; i <= subkeys; i++) {
        AUTO_HANDLE rnp_key_handle_t subkey = NULL;
        pgp_key key = {source};
        if (i < subkeys && RNP(key_get_subkey_at)(primary, i, &subkey) != 0)
            continue;
        rnp_key_handle_t handle = subkey ? subkey : primary;
        if (!describe(handle, &key))
            continue;
        crypto_generichash(key.owner, sizeof key.owner, (const uint8_t *)buf_text(&packet), packet.length,
                           NULL, 0);
        uint32_t until = MIN(good_until(handle), good_until(primary));
        key.expires = until == NEVER ? 0 : until;
        if (until && rank(handle) > best) {
            best = rank(handle);
            preferred = out->count;
        }
        VEC_PUSH(out, key);
    }
    if (!for_writing)
        return NULL;
    if (best) {
        out->items[preferred].is_preferred = true;
        return NULL;
    }
    return err_hint(err_new(ERR_INVALID, "%s",
                            is(RNP(key_is_revoked), primary) ? "it has been revoked"
                                                             : "it has no valid subkey that may encrypt"),
                    "`gpg --list-keys` marks such a subkey with [E]; to read with a key that no longer "
                    "encrypts, give it in --pgp-read-keys-path");
}

static err *add_families(const pgp_source *source, rnp_ffi_t ffi, bool for_writing, pgp_key_list *out)
{
    rnp_identifier_iterator_t all = NULL;
    const char *fingerprint = NULL;
    size_t before = out->count;
    err *e = NULL;
    if (RNP(identifier_iterator_create)(ffi, &all, "fingerprint") != 0)
        mem_exhausted();
    while (!e && RNP(identifier_iterator_next)(all, &fingerprint) == 0 && fingerprint) {
        AUTO_HANDLE rnp_key_handle_t handle = NULL;
        if (RNP(locate_key)(ffi, "fingerprint", fingerprint, &handle) == 0 && is(RNP(key_is_primary), handle))
            e = err_wrap(add_family(source, handle, for_writing, out), "key %s", fingerprint);
    }
    RNP(identifier_iterator_destroy)(all);
    return e || out->count > before ? e : err_new(ERR_INVALID, "it holds no OpenPGP key that can encrypt");
}

err *pgp_import(const pgp_source *source, bool for_writing, pgp_key_list *out)
{
    AUTO_FFI rnp_ffi_t ffi = NULL;
    err *e = load(source, &ffi);
    return err_wrap(e ? e : add_families(source, ffi, for_writing, out), "%s", source->name);
}

static err *refuse_passphrase(const pgp_source *source)
{
    return key_failure_as_for_public_key(
        err_hint(err_new(ERR_KEY,
                         source->passphrase ? "the passphrase of %s is wrong"
                                            : "%s is locked, and no passphrase is set",
                         source->name),
                 "set %s", source->passphrase_setting));
}

err *pgp_unlock(pgp_key *key)
{
    const pgp_source *source = key->source;
    char hex[2 * PGP_FINGERPRINT_SIZE + 1];
    AUTO_FFI rnp_ffi_t ffi = NULL;
    TRY(load(source, &ffi));
    AUTO_HANDLE rnp_key_handle_t handle = NULL;
    AUTO_SECRET buf packet = {0};
    sodium_bin2hex(hex, sizeof hex, key->fingerprint, sizeof key->fingerprint);
    RNP(locate_key)(ffi, "fingerprint", hex, &handle);
    if (is(RNP(key_is_protected), handle) &&
        (!source->passphrase || RNP(key_unprotect)(handle, source->passphrase) != 0))
        return refuse_passphrase(source);
    /* After the public fields, a zero says that the secret ones are not encrypted. */
    size_t at = FIELDS_AT + key->public_fields.length;
    if (!get_packet(RNP(get_secret_key_data), handle, &packet) || packet.length <= at + 1 || packet.data[at])
        return err_new(ERR_INVALID, "%s has a secret key that cannot be read", source->name);
    buf_append(&key->secret_fields, packet.data + at + 1, packet.length - at - 1);
    return NULL;
}
