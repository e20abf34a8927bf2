/* Keyrings of OpenPGP and KMS that need neither files nor a service. The fuzzer uses them too. */
#pragma once

#include <rnp/rnp.h>
#include <string.h>

#include "base/lazy.h"
#include "storage/crypto/kms.h"

#define RNP(function) LAZY("librnp.so.0", rnp_##function)

static inline keyring keyring_of(keyring_config config)
{
    keyring ring;
    if (keyring_load(&config, &ring))
        abort();
    return ring;
}

/* With a new key of Curve25519. */
static inline keyring new_pgp_keyring(void)
{
    rnp_ffi_t ffi = NULL;
    rnp_key_handle_t key = NULL;
    rnp_output_t output = NULL;
    uint8_t *bytes = NULL;
    size_t length = 0;
    if (RNP(ffi_create)(&ffi, "GPG", "GPG") || RNP(generate_key_25519)(ffi, "test", NULL, &key) ||
        RNP(output_to_memory)(&output, 0) ||
        RNP(key_export)(key, output,
                        RNP_KEY_EXPORT_ARMORED | RNP_KEY_EXPORT_SECRET | RNP_KEY_EXPORT_SUBKEYS) ||
        RNP(output_memory_get_buf)(output, &bytes, &length, false))
        abort();
    AUTO_FREE char *text = str_copy_n((const char *)bytes, length);
    RNP(output_destroy)(output);
    RNP(key_handle_destroy)(key);
    RNP(ffi_destroy)(ffi);
    return keyring_of((keyring_config){.pgp_key = text});
}

/* It is not connected, so every wrapped key but its own is ERR_INVALID. */
static inline keyring new_kms_keyring(void)
{
    keyring ring = keyring_of((keyring_config){.kms_key = "test"});
    uint8_t blob[KMS_BLOB_SIZE];
    memset(blob, 1, sizeof blob);
    kms_assume_key(keyring_writer(&ring)->kms, &(data_key){"a data key", 32, 4}, blob);
    return ring;
}
