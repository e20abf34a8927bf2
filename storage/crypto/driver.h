/* What each format of encryption provides. Its state begins with a `struct encryptor` or `decryptor`. */
#pragma once

#include "base/wire.h"
#include "storage/crypto/cipher.h"

struct encryptor {
    cipher_header header;
    sink out;
    bool is_index;
    bool has_begun; /* the header has gone out */
    err *failure;   /* of its start */
};

struct decryptor {
    cipher_kind kind;
    uint64_t key_id;
    sink out;
};

typedef struct {
    const char *name;

    /* `begin` gets zeroed memory of this size, and fills in the header, which is written for it. */
    size_t encryptor_size;
    err *(*begin)(encryptor *e, const cipher_key *key);
    err *(*encrypt)(encryptor *e, wire in);
    err *(*finish_encrypting)(encryptor *e);
    void (*release_encryptor)(encryptor *e); /* may be NULL */

    /* Allocates `*out`, or leaves it NULL if the object is not known to be in this format. */
    err *(*open)(const cipher_opening *opening, decryptor **out);
    err *(*decrypt)(decryptor *d, wire in);
    err *(*finish_decrypting)(decryptor *d);
    void (*release_decryptor)(decryptor *d); /* may be NULL */

    /* NULL in a format that cannot be entered. The spans here are of what follows the header. */
    uint64_t (*nonce)(const encryptor *e);
    uint64_t (*body_size)(uint64_t plain_size);
    cipher_span (*body_span)(const cipher_excerpt *excerpt);
    err *(*open_span)(const keyring *ring, const cipher_excerpt *excerpt, uint8_t *body, size_t length);
} cipher_driver;

extern const cipher_driver libsodium_driver, openpgp_driver, kms_driver;

static inline err *cipher_cut_short(void)
{
    return err_new(ERR_CORRUPT, "the encrypted data is cut short");
}

static inline err *cipher_damaged(void)
{
    return err_new(ERR_CORRUPT, "the encrypted data is damaged or cut short");
}

static inline err *cipher_overlong(void)
{
    return err_new(ERR_CORRUPT, "the encrypted data goes on after its end");
}
