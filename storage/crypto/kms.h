/* Data keys that AWS KMS wraps. Threads may share a client. */
#pragma once

#include "base/json.h"
#include "base/units.h"
#include "storage/crypto/key_ids.h"
#include "storage/crypto/primitives.h"

/* WAL-G takes every wrapped key to have this size. */
#define KMS_BLOB_SIZE 184

typedef struct kms kms;

/* NULL if KMS is not set. */
kms *kms_new(const keyring_config *config);
/* Either is NULL where the settings leave it to AWS's own configuration. */
const char *kms_endpoint(const kms *client);
const char *kms_region(const kms *client);

/* The two functions are those of storage/aws/service.h, which this folder lies below. */
typedef struct {
    void *service;
    err *(*call)(void *service, const char *operation, const json_t *input, json_t **output, label *code);
    void (*close)(void *service);
} kms_service;
/* Takes over the service. */
void kms_connect(kms *client, kms_service service);
void kms_free(kms *client);

/* The key that this process encrypts with, and its wrapped form. Only the first success costs a request. */
MUST_USE err *kms_own_key(kms *client, data_key *key, uint8_t *blob);
/* Whether that has succeeded. It never waits. */
bool kms_has_own_key(const kms *client);
/* An outage is ERR_TRANSIENT, and a refusal ERR_KEY. It is never ERR_NOT_FOUND or ERR_CORRUPT. */
MUST_USE err *kms_unwrap(kms *client, const uint8_t *blob, data_key *out);
/* For tests that have no service: takes this as its own key, as though KMS had wrapped and unwrapped it. */
void kms_assume_key(kms *client, const data_key *key, const uint8_t *blob);
