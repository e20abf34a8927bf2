/*
 * Encrypts a message's key to one OpenPGP key, and decrypts it: RSA and ElGamal as in RFC 4880, section 5.1,
 * and ECDH as in RFC 6637. librnp would do this too, but never hands out the result.
 */
#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/param_build.h>
#include <openssl/rsa.h>
#include <sodium.h>

#include "storage/crypto/pgp_key.h"
#include "storage/crypto/pgp_packets.h"
#include "storage/crypto/primitives.h"

#define CURVE_25519_OID "\x2B\x06\x01\x04\x01\x97\x55\x01\x05\x01"
/* Precedes a point of that curve. */
#define NATIVE_POINT 0x40
#define LONGEST_POINT 133
#define WRAP_BLOCK 8
/* PKCS #1 pads with a zero, a two, at least eight other bytes and a zero. */
#define LEAST_PADDING 11

/* Owns what OpenSSL allocates for one operation. */
typedef struct {
    BN_CTX *numbers;
    OSSL_PARAM_BLD *parameters;
    EVP_PKEY *own, *peer;
    EVP_PKEY_CTX *operation;
} workspace;

static workspace workspace_new(void)
{
    workspace w = {mem_required(BN_CTX_secure_new()), mem_required(OSSL_PARAM_BLD_new())};
    BN_CTX_start(w.numbers);
    return w;
}

static void workspace_free(workspace *w)
{
    BN_CTX_end(w->numbers);
    BN_CTX_free(w->numbers);
    OSSL_PARAM_BLD_free(w->parameters);
    EVP_PKEY_free(w->own);
    EVP_PKEY_free(w->peer);
    EVP_PKEY_CTX_free(w->operation);
    /* libcurl would take a leftover error for its own. */
    ERR_clear_error();
}

static wire wire_of(const buf *bytes)
{
    return (wire){(const uint8_t *)buf_text(bytes), bytes->length};
}

static BIGNUM *new_number(workspace *w)
{
    return mem_required(BN_CTX_get(w->numbers));
}

static BIGNUM *number_of(workspace *w, wire bytes)
{
    return mem_required(BN_bin2bn(bytes.at, (int)bytes.left, new_number(w)));
}

static BIGNUM *get_number(workspace *w, wire *in)
{
    return number_of(w, pgp_get_integer(in));
}

static void put_number(buf *out, const BIGNUM *number)
{
    AUTO_FREE uint8_t *bytes = mem_alloc((size_t)BN_num_bytes(number) + 1);
    pgp_put_integer(out, bytes, (size_t)BN_bn2bin(number, bytes));
}

static void add_parameter(workspace *w, const char *name, const BIGNUM *number)
{
    openssl_must(OSSL_PARAM_BLD_push_BN(w->parameters, name, number));
}

/* From the parameters added since the last call. NULL if they make no key. */
static EVP_PKEY *build_key(workspace *w, const char *type)
{
    EVP_PKEY *key = NULL;
    OSSL_PARAM *parameters = mem_required(OSSL_PARAM_BLD_to_param(w->parameters));
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, type, NULL);
    if (context && EVP_PKEY_fromdata_init(context) > 0)
        EVP_PKEY_fromdata(context, &key, EVP_PKEY_KEYPAIR, parameters);
    EVP_PKEY_CTX_free(context);
    OSSL_PARAM_free(parameters);
    return key;
}

static bool begin_operation(workspace *w, int (*init)(EVP_PKEY_CTX *))
{
    return w->own && (w->operation = EVP_PKEY_CTX_new(w->own, NULL)) && init(w->operation) > 0;
}

static void add_rsa_public(workspace *w, const pgp_key *key)
{
    wire fields = wire_of(&key->public_fields);
    add_parameter(w, OSSL_PKEY_PARAM_RSA_N, get_number(w, &fields));
    add_parameter(w, OSSL_PKEY_PARAM_RSA_E, get_number(w, &fields));
}

static bool add_rsa_factor(workspace *w, const char *name, const char *exponent_name, const BIGNUM *factor,
                           const BIGNUM *d)
{
    BIGNUM *less_one = new_number(w), *exponent = new_number(w);
    if (!BN_sub(less_one, factor, BN_value_one()) || !BN_mod(exponent, d, less_one, w->numbers))
        return false;
    add_parameter(w, name, factor);
    add_parameter(w, exponent_name, exponent);
    return true;
}

static bool rsa_wrap(workspace *w, const pgp_key *key, const buf *message, buf *fields)
{
    add_rsa_public(w, key);
    w->own = build_key(w, "RSA");
    if (!begin_operation(w, EVP_PKEY_encrypt_init))
        return false;
    size_t length = (size_t)EVP_PKEY_get_size(w->own);
    AUTO_FREE uint8_t *wrapped = mem_alloc(length);
    if (EVP_PKEY_encrypt(w->operation, wrapped, &length, wire_of(message).at, message->length) <= 0)
        return false;
    pgp_put_integer(fields, wrapped, length);
    return true;
}

static bool rsa_unwrap(workspace *w, const pgp_key *key, wire *fields, buf *message)
{
    wire secret = wire_of(&key->secret_fields);
    BIGNUM *d = get_number(w, &secret), *p = get_number(w, &secret), *q = get_number(w, &secret);
    BN_set_flags(d, BN_FLG_CONSTTIME);
    add_rsa_public(w, key);
    add_parameter(w, OSSL_PKEY_PARAM_RSA_D, d);
    /* OpenPGP has the inverse of p, and OpenSSL wants that of its second factor. */
    add_parameter(w, OSSL_PKEY_PARAM_RSA_COEFFICIENT1, get_number(w, &secret));
    if (!add_rsa_factor(w, OSSL_PKEY_PARAM_RSA_FACTOR1, OSSL_PKEY_PARAM_RSA_EXPONENT1, q, d) ||
        !add_rsa_factor(w, OSSL_PKEY_PARAM_RSA_FACTOR2, OSSL_PKEY_PARAM_RSA_EXPONENT2, p, d))
        return false;
    w->own = build_key(w, "RSA");
    if (!begin_operation(w, EVP_PKEY_decrypt_init))
        return false;
    size_t size = (size_t)EVP_PKEY_get_size(w->own), length = size;
    AUTO_FREE uint8_t *wrapped = mem_alloc(size);
    if (BN_bn2binpad(get_number(w, fields), wrapped, (int)size) < 0 ||
        EVP_PKEY_decrypt(w->operation, buf_extend(message, size), &length, wrapped, size) <= 0)
        return false;
    buf_truncate(message, length);
    return true;
}

static bool power(workspace *w, BIGNUM *result, const BIGNUM *base, const BIGNUM *secret, const BIGNUM *p)
{
    return BN_mod_exp_mont_consttime(result, base, secret, p, w->numbers, NULL);
}

static bool elgamal_wrap(workspace *w, const pgp_key *key, const buf *message, buf *fields)
{
    wire in = wire_of(&key->public_fields);
    BIGNUM *p = get_number(w, &in), *g = get_number(w, &in), *y = get_number(w, &in);
    BIGNUM *k = new_number(w), *first = new_number(w), *second = new_number(w);
    AUTO_SECRET buf padded = {0};
    if ((size_t)BN_num_bytes(p) < message->length + LEAST_PADDING)
        return false;
    buf_putc(&padded, 2);
    while (padded.length + message->length + 2 < (size_t)BN_num_bytes(p))
        wire_put(&padded, 1 + randombytes_uniform(255), 1);
    buf_putc(&padded, 0);
    buf_append(&padded, message->data, message->length);
    if (!BN_priv_rand_range(k, p) || !power(w, first, g, k, p) || !power(w, second, y, k, p) ||
        !BN_mod_mul(second, second, number_of(w, wire_of(&padded)), p, w->numbers))
        return false;
    put_number(fields, first);
    put_number(fields, second);
    return true;
}

static bool elgamal_unwrap(workspace *w, const pgp_key *key, wire *fields, buf *message)
{
    wire public = wire_of(&key->public_fields), secret = wire_of(&key->secret_fields);
    BIGNUM *p = get_number(w, &public), *x = get_number(w, &secret);
    BIGNUM *first = get_number(w, fields), *second = get_number(w, fields), *result = new_number(w);
    AUTO_SECRET buf padded = {0};
    /* Raising to p - 1 - x divides by the power of x. */
    if (!BN_sub(x, p, x) || !BN_sub_word(x, 1) || !power(w, result, first, x, p) ||
        !BN_mod_mul(result, result, second, p, w->numbers))
        return false;
    BN_bn2bin(result, buf_extend(&padded, (size_t)BN_num_bytes(result)));
    size_t padding = strlen(buf_text(&padded)) + 1;
    if (*buf_text(&padded) != 2 || padding >= padded.length)
        return false;
    buf_append(message, padded.data + padding, padded.length - padding);
    return true;
}

typedef struct {
    wire oid, point, derivation;
    const char *curve; /* OpenSSL's name; NULL for Curve25519 */
} ecdh_key;

static bool is_oid(wire oid, const char *bytes, size_t length)
{
    return oid.left == length && memcmp(oid.at, bytes, length) == 0;
}

static bool parse_ecdh(const pgp_key *key, ecdh_key *out)
{
    static const struct {
        const char *oid;
        size_t length;
        const char *name;
    } curves[] = {
        {CURVE_25519_OID, 10, NULL},
        {"\x2A\x86\x48\xCE\x3D\x03\x01\x07", 8, "P-256"},
        {"\x2B\x81\x04\x00\x22", 5, "P-384"},
        {"\x2B\x81\x04\x00\x23", 5, "P-521"},
        {"\x2B\x81\x04\x00\x0A", 5, "secp256k1"},
        {"\x2B\x24\x03\x03\x02\x08\x01\x01\x07", 9, "brainpoolP256r1"},
        {"\x2B\x24\x03\x03\x02\x08\x01\x01\x0B", 9, "brainpoolP384r1"},
        {"\x2B\x24\x03\x03\x02\x08\x01\x01\x0D", 9, "brainpoolP512r1"},
    };
    wire in = wire_of(&key->public_fields);
    out->oid = pgp_get_field(&in);
    out->point = pgp_get_integer(&in);
    out->derivation = pgp_get_field(&in);
    for (size_t i = 0; i < COUNT_OF(curves); i++) {
        out->curve = curves[i].name;
        if (is_oid(out->oid, curves[i].oid, curves[i].length))
            return !in.failed && out->derivation.left == 3;
    }
    return false;
}

static void add_curve(workspace *w, const ecdh_key *key)
{
    openssl_must(OSSL_PARAM_BLD_push_utf8_string(w->parameters, OSSL_PKEY_PARAM_GROUP_NAME, key->curve, 0));
}

static EVP_PKEY *key_of_point(workspace *w, const ecdh_key *key, wire point)
{
    if (!key->curve)
        return wire_get(&point, 1) == NATIVE_POINT
                   ? EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, NULL, point.at, point.left)
                   : NULL;
    add_curve(w, key);
    openssl_must(
        OSSL_PARAM_BLD_push_octet_string(w->parameters, OSSL_PKEY_PARAM_PUB_KEY, point.at, point.left));
    return build_key(w, "EC");
}

static EVP_PKEY *key_of_scalar(workspace *w, const ecdh_key *key, const BIGNUM *scalar)
{
    if (key->curve) {
        add_curve(w, key);
        add_parameter(w, OSSL_PKEY_PARAM_PRIV_KEY, scalar);
        return build_key(w, "EC");
    }
    uint8_t native[crypto_scalarmult_curve25519_BYTES];
    EVP_PKEY *result = BN_bn2lebinpad(scalar, native, sizeof native) > 0
                           ? EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, NULL, native, sizeof native)
                           : NULL;
    sodium_memzero(native, sizeof native);
    return result;
}

/* What is hashed to give the wrapping key: a counter, the shared secret, and a description of the key. */
static bool gather_for_derivation(workspace *w, const pgp_key *key, const ecdh_key *ecdh, buf *out)
{
    size_t length = LONGEST_POINT;
    buf_append(out, "\0\0\0\1", 4);
    if (!w->peer || !begin_operation(w, EVP_PKEY_derive_init) ||
        EVP_PKEY_derive_set_peer(w->operation, w->peer) <= 0 ||
        EVP_PKEY_derive(w->operation, buf_extend(out, length), &length) <= 0)
        return false;
    buf_truncate(out, 4 + length);
    wire_put(out, ecdh->oid.left, 1);
    buf_append(out, ecdh->oid.at, ecdh->oid.left);
    wire_put(out, PGP_ECDH, 1);
    wire_put(out, ecdh->derivation.left, 1);
    buf_append(out, ecdh->derivation.at, ecdh->derivation.left);
    buf_puts(out, "Anonymous Sender    ");
    buf_append(out, key->fingerprint, sizeof key->fingerprint);
    return true;
}

/* AES key wrap in either direction, under the key that `own` and `peer` agree on. */
static bool convert_wrapped(workspace *w, const pgp_key *key, const ecdh_key *ecdh, bool wraps, wire in,
                            buf *out)
{
    uint8_t hash_number = ecdh->derivation.at[1], cipher_number = ecdh->derivation.at[2];
    const EVP_MD *hash = hash_number == 8    ? EVP_sha256()
                         : hash_number == 9  ? EVP_sha384()
                         : hash_number == 10 ? EVP_sha512()
                                             : NULL;
    const EVP_CIPHER *cipher = cipher_number == 7   ? EVP_aes_128_wrap()
                               : cipher_number == 8 ? EVP_aes_192_wrap()
                               : cipher_number == 9 ? EVP_aes_256_wrap()
                                                    : NULL;
    AUTO_SECRET buf gathered = {0};
    uint8_t wrapping_key[EVP_MAX_MD_SIZE];
    if (!hash || !cipher || in.left < 2 * WRAP_BLOCK || !gather_for_derivation(w, key, ecdh, &gathered))
        return false;
    openssl_must(EVP_Digest(gathered.data, gathered.length, wrapping_key, NULL, hash, NULL));
    EVP_CIPHER_CTX *context = mem_required(EVP_CIPHER_CTX_new());
    int length = 0;
    EVP_CIPHER_CTX_set_flags(context, EVP_CIPHER_CTX_FLAG_WRAP_ALLOW);
    openssl_must(EVP_CipherInit_ex(context, cipher, NULL, wrapping_key, NULL, wraps));
    bool is_done =
        EVP_CipherUpdate(context, buf_extend(out, in.left + WRAP_BLOCK), &length, in.at, (int)in.left) > 0;
    EVP_CIPHER_CTX_free(context);
    sodium_memzero(wrapping_key, sizeof wrapping_key);
    buf_truncate(out, is_done && length > 0 ? (size_t)length : 0);
    return out->length > 0;
}

static bool ecdh_wrap(workspace *w, const pgp_key *key, const buf *message, buf *fields)
{
    ecdh_key ecdh;
    if (!parse_ecdh(key, &ecdh))
        return false;
    w->own = ecdh.curve ? EVP_PKEY_Q_keygen(NULL, NULL, "EC", ecdh.curve)
                        : EVP_PKEY_Q_keygen(NULL, NULL, "X25519");
    w->peer = key_of_point(w, &ecdh, ecdh.point);
    AUTO_SECRET buf padded = {0};
    AUTO_BUF buf wrapped = {0};
    size_t padding = WRAP_BLOCK - message->length % WRAP_BLOCK, prefix = !ecdh.curve, length = 0;
    buf_append(&padded, message->data, message->length);
    memset(buf_extend(&padded, padding), (int)padding, padding);
    uint8_t point[1 + LONGEST_POINT] = {NATIVE_POINT};
    if (!convert_wrapped(w, key, &ecdh, true, wire_of(&padded), &wrapped) ||
        !EVP_PKEY_get_octet_string_param(w->own, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY, point + prefix,
                                         LONGEST_POINT, &length))
        return false;
    pgp_put_integer(fields, point, prefix + length);
    wire_put(fields, wrapped.length, 1);
    buf_append(fields, wrapped.data, wrapped.length);
    return true;
}

static bool ecdh_unwrap(workspace *w, const pgp_key *key, wire *fields, buf *message)
{
    ecdh_key ecdh;
    wire secret = wire_of(&key->secret_fields);
    if (!parse_ecdh(key, &ecdh))
        return false;
    w->own = key_of_scalar(w, &ecdh, get_number(w, &secret));
    w->peer = key_of_point(w, &ecdh, pgp_get_integer(fields));
    if (!convert_wrapped(w, key, &ecdh, false, pgp_get_field(fields), message))
        return false;
    size_t padding = (uint8_t)message->data[message->length - 1];
    buf_truncate(message, message->length - MIN(padding, message->length));
    return true;
}

err *pgp_wrap(const pgp_key *key, const buf *message, buf *fields)
{
    workspace w = workspace_new();
    bool is_done = key->algorithm == PGP_ECDH      ? ecdh_wrap(&w, key, message, fields)
                   : key->algorithm == PGP_ELGAMAL ? elgamal_wrap(&w, key, message, fields)
                                                   : rsa_wrap(&w, key, message, fields);
    workspace_free(&w);
    return is_done ? NULL
                   : err_hint(err_new(ERR_INVALID, "OpenSSL cannot encrypt to %s", key->source->name),
                              "use a key of RSA or Curve25519");
}

bool pgp_unwrap(const pgp_key *key, wire fields, buf *message)
{
    workspace w = workspace_new();
    bool is_done = key->algorithm == PGP_ECDH      ? ecdh_unwrap(&w, key, &fields, message)
                   : key->algorithm == PGP_ELGAMAL ? elgamal_unwrap(&w, key, &fields, message)
                                                   : rsa_unwrap(&w, key, &fields, message);
    workspace_free(&w);
    return is_done && !fields.failed && fields.left == 0;
}
