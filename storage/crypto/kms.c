#include "storage/crypto/kms.h"

#include <sodium.h>
#include <stdatomic.h>
#include <string.h>

#include "base/hash.h"
#include "base/text.h"

#define KEY_SIZE 32
#define BASE64 sodium_base64_VARIANT_ORIGINAL
/* The most that KMS returns. */
#define LARGEST_ANSWER 6144

struct kms {
    const char *key_name; /* NULL if it only reads */
    const char *endpoint;
    char *region;
    kms_service aws;
    key_cache *unwrapped;

    atomic_bool has_own;

    pthread_mutex_t lock; /* guards the rest */
    data_key own;
    uint8_t own_blob[KMS_BLOB_SIZE];
};

/* An ARN is arn:PARTITION:kms:REGION:ACCOUNT:key/ID. NULL for any other name. */
static char *region_in(const char *key_name)
{
    const char *service = key_name && text_starts_with(key_name, "arn:") ? strstr(key_name, ":kms:") : NULL;
    const char *region = service ? service + strlen(":kms:") : "";
    return strcspn(region, ":") ? str_copy_n(region, strcspn(region, ":")) : NULL;
}

kms *kms_new(const keyring_config *config)
{
    if (!config->kms_key && !config->kms_reads)
        return NULL;
    kms *client = NEW(kms);
    *client = (kms){config->kms_key, config->kms_endpoint,
                    config->kms_region ? str_copy(config->kms_region) : region_in(config->kms_key),
                    .unwrapped = key_cache_new(), .lock = PTHREAD_MUTEX_INITIALIZER};
    return client;
}

const char *kms_endpoint(const kms *client)
{
    return client->endpoint;
}

const char *kms_region(const kms *client)
{
    return client->region;
}

void kms_connect(kms *client, kms_service service)
{
    client->aws = service;
}

void kms_free(kms *client)
{
    if (!client)
        return;
    if (client->aws.service)
        client->aws.close(client->aws.service);
    key_cache_free(client->unwrapped);
    free(client->region);
    sodium_memzero(client, sizeof *client);
    free(client);
}

static void set_bytes(json_t *object, const char *name, const uint8_t *bytes, size_t length)
{
    char text[sodium_base64_ENCODED_LEN(KMS_BLOB_SIZE, BASE64)];
    json_object_set_new(object, name, json_text(sodium_bin2base64(text, sizeof text, bytes, length, BASE64)));
}

/* Takes `length` bytes from the answer's member `wanted`, and the id of the key that KMS used. */
static err *call(kms *client, const char *operation, const json_t *input, const char *wanted, uint8_t *into,
                 size_t length, uint64_t *id, label *code)
{
    AUTO_JSON json_t *output = NULL;
    uint8_t bytes[LARGEST_ANSWER];
    size_t got = 0;
    if (!client->aws.service)
        return err_new(ERR_INVALID, "it has no credentials");
    err *e = client->aws.call(client->aws.service, operation, input, &output, code);
    /* Callers would take these to be about the object. */
    TRY(err_is(e, ERR_NOT_FOUND) || err_is(e, ERR_CORRUPT) ? err_as(ERR_TRANSIENT, e) : e);
    const char *text = json_member_text(output, wanted), *arn = json_member_text(output, "KeyId");
    if (!text || sodium_base642bin(bytes, sizeof bytes, text, strlen(text), NULL, &got, NULL, BASE64) != 0)
        return err_new(ERR_TRANSIENT, "its answer has no %s", wanted);
    if (got != length)
        return err_new(ERR_INVALID, "its %s has %zu bytes, and WAL-G's format needs %zu", wanted, got,
                       length);
    memcpy(into, bytes, length);
    sodium_memzero(bytes, length);
    /* The replicas of a key in several regions differ only before this. */
    const char *name = !arn ? "" : strrchr(arn, '/') ? strrchr(arn, '/') : arn;
    *id = key_id_of_kind(CIPHER_KMS, hash64(name, strlen(name), 0));
    return NULL;
}

static err *make_own_key(kms *client)
{
    data_key key = {.length = KEY_SIZE};
    label code = {""};
    AUTO_JSON json_t *input = json_pack("{so}", "KeyId", json_text(client->key_name));
    randombytes_buf(key.bytes, key.length);
    set_bytes(input, "Plaintext", key.bytes, key.length);
    err *e = call(client, "TrentService.Encrypt", input, "CiphertextBlob", client->own_blob, KMS_BLOB_SIZE,
                  &key.owner, &code);
    if (!e)
        client->own = key;
    if (*code.text && !err_is(e, ERR_TRANSIENT))
        e = err_hint(e, "check WALG_CSE_KMS_ID and WALG_CSE_KMS_REGION, and that this host has kms:Encrypt");
    return err_wrap(e, "encrypt with the KMS key \"%s\"", client->key_name);
}

err *kms_own_key(kms *client, data_key *key, uint8_t *blob)
{
    pthread_mutex_lock(&client->lock);
    err *e = client->own.length ? NULL : make_own_key(client);
    client->has_own = !e;
    *key = client->own;
    memcpy(blob, client->own_blob, KMS_BLOB_SIZE);
    pthread_mutex_unlock(&client->lock);
    return e;
}

bool kms_has_own_key(const kms *client)
{
    return client->has_own;
}

/* KMS gives one answer both for damage and for some keys of another account or region. */
static err *explain_refusal(err *e, const char *code)
{
    static const char *const about_the_key[] = {"AccessDeniedException", "DisabledException",
                                                "NotFoundException",     "KMSInvalidStateException",
                                                "IncorrectKeyException", NULL};
    if (text_equal(code, "InvalidCiphertextException"))
        return err_hint(
            err_wrap(err_as(ERR_KEY, e), "KMS does not know its key (or its first bytes are damaged)"),
            "check WALG_CSE_KMS_REGION, and the account of the credentials");
    if (!text_among(code, about_the_key))
        return err_wrap(e, "ask KMS for its key");
    return key_failure_as_certain(
        err_hint(err_wrap(err_as(ERR_KEY, e), "KMS refuses its key"),
                 "this host needs kms:Decrypt, and the key must be enabled and in WALG_CSE_KMS_REGION"));
}

err *kms_unwrap(kms *client, const uint8_t *blob, data_key *out)
{
    if (key_cache_get(client->unwrapped, blob, KMS_BLOB_SIZE, out))
        return NULL;
    label code = {""};
    AUTO_JSON json_t *input = json_object();
    set_bytes(input, "CiphertextBlob", blob, KMS_BLOB_SIZE);
    *out = (data_key){.length = KEY_SIZE};
    err *e =
        call(client, "TrentService.Decrypt", input, "Plaintext", out->bytes, KEY_SIZE, &out->owner, &code);
    if (e)
        return explain_refusal(e, code.text);
    key_cache_put(client->unwrapped, blob, KMS_BLOB_SIZE, out);
    return NULL;
}

void kms_assume_key(kms *client, const data_key *key, const uint8_t *blob)
{
    client->own = *key;
    memcpy(client->own_blob, blob, KMS_BLOB_SIZE);
    key_cache_put(client->unwrapped, blob, KMS_BLOB_SIZE, key);
}
