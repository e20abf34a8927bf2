/*
 * WAL-G's KMS format: a data key as KMS wrapped it, and then the content in MinIO's DARE 2.0.
 *
 * DARE is a run of packages, each with a header, up to 64 KiB and a tag. All but the last are full. A header
 * has the version, the cipher, the length less one, and 12 bytes that are random for each stream. The first
 * bit of those marks the last package. With the package's number they are its nonce, so packages can be
 * neither moved nor dropped, and each can be decrypted by itself.
 */
#include <sodium.h>

#include "storage/crypto/driver.h"
#include "storage/crypto/kms.h"

#define VERSION 0x20
#define HEADER_SIZE ((size_t)16)
#define TAG_SIZE ((size_t)16)
#define PAYLOAD (64 * KIB)
#define PACKAGE (HEADER_SIZE + PAYLOAD + TAG_SIZE)
/* Within a header. What precedes the nonce is authenticated with the payload. */
#define CIPHER_AT 1
#define LENGTH_AT 2
#define NONCE_AT 4
#define NONCE_SIZE (HEADER_SIZE - NONCE_AT)
#define LAST_BIT 0x80

enum { AES_GCM = 0, CHACHA_POLY = 1 };

static size_t payload_of(const uint8_t *header)
{
    return load_u16(header + LENGTH_AT) + (size_t)1;
}

static bool is_last(const uint8_t *header)
{
    return header[NONCE_AT] & LAST_BIT;
}

static bool is_header(const uint8_t *header)
{
    return header[0] == VERSION && header[CIPHER_AT] <= CHACHA_POLY &&
           (is_last(header) || payload_of(header) == PAYLOAD);
}

/* Tells one stream's packages from those of another with the same key. */
static uint64_t stream_of(const uint8_t *header)
{
    return load_u64(header + HEADER_SIZE - sizeof(uint64_t));
}

static EVP_CIPHER_CTX *new_cipher(int number, const data_key *key, bool encrypts)
{
    EVP_CIPHER_CTX *cipher = mem_required(EVP_CIPHER_CTX_new());
    openssl_must(EVP_CipherInit_ex(cipher, number == AES_GCM ? EVP_aes_256_gcm() : EVP_chacha20_poly1305(),
                                   NULL, key->bytes, NULL, encrypts));
    return cipher;
}

static void convert_payload(EVP_CIPHER_CTX *cipher, const uint8_t *header, uint64_t number,
                            const uint8_t *from, uint8_t *to)
{
    uint8_t nonce[NONCE_SIZE];
    int made = 0;
    memcpy(nonce, header + NONCE_AT, sizeof nonce);
    for (size_t i = 0; i < 4; i++)
        nonce[NONCE_SIZE - 4 + i] ^= (uint8_t)(number >> 8 * i);
    openssl_must(EVP_CipherInit_ex(cipher, NULL, NULL, NULL, nonce, -1));
    openssl_must(EVP_CipherUpdate(cipher, NULL, &made, header, NONCE_AT));
    openssl_must(EVP_CipherUpdate(cipher, to, &made, from, (int)payload_of(header)));
}

/* `into` may be the package's own payload. */
static err *open_package(EVP_CIPHER_CTX *cipher, const uint8_t *package, uint64_t number, uint8_t *into)
{
    uint8_t tag[TAG_SIZE];
    int made = 0;
    memcpy(tag, package + HEADER_SIZE + payload_of(package), sizeof tag);
    convert_payload(cipher, package, number, package + HEADER_SIZE, into);
    openssl_must(EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, sizeof tag, tag));
    return EVP_CipherFinal_ex(cipher, tag, &made) > 0 ? NULL : cipher_damaged();
}

typedef struct {
    encryptor base;
    EVP_CIPHER_CTX *cipher;
    uint64_t number;
    size_t pending; /* bytes that wait in the package, because more may or may not follow */
    uint8_t package[PACKAGE];
} writer;

static err *begin(encryptor *e, const cipher_key *secret)
{
    writer *w = (writer *)e;
    data_key key;
    TRY(kms_own_key(secret->kms, &key, e->header.bytes));
    e->header.length = KMS_BLOB_SIZE;
    w->cipher = new_cipher(AES_GCM, &key, true);
    w->package[0] = VERSION;
    w->package[CIPHER_AT] = AES_GCM;
    randombytes_buf(w->package + NONCE_AT, NONCE_SIZE);
    w->package[NONCE_AT] &= (uint8_t)~LAST_BIT;
    return NULL;
}

static err *store_package(writer *w, const uint8_t *plain, size_t length)
{
    uint8_t *tag = w->package + HEADER_SIZE + length;
    int made = 0;
    if (w->number > UINT32_MAX)
        return err_new(ERR_INVALID, "it is too large to be encrypted");
    memcpy(w->package + LENGTH_AT, &(uint16_t){(uint16_t)(length - 1)}, sizeof(uint16_t));
    convert_payload(w->cipher, w->package, w->number++, plain, w->package + HEADER_SIZE);
    openssl_must(EVP_CipherFinal_ex(w->cipher, tag, &made));
    openssl_must(EVP_CIPHER_CTX_ctrl(w->cipher, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, tag));
    w->pending = 0;
    return sink_write(w->base.out, w->package, HEADER_SIZE + length + TAG_SIZE);
}

static err *encrypt_more(encryptor *e, wire in)
{
    writer *w = (writer *)e;
    uint8_t *waiting = w->package + HEADER_SIZE;
    while (in.left > 0) {
        if (w->pending == PAYLOAD)
            TRY(store_package(w, waiting, PAYLOAD));
        while (w->pending == 0 && in.left > PAYLOAD)
            TRY(store_package(w, wire_take(&in, PAYLOAD), PAYLOAD));
        size_t length = MIN(in.left, PAYLOAD - w->pending);
        memcpy(waiting + w->pending, wire_take(&in, length), length);
        w->pending += length;
    }
    return NULL;
}

static err *finish_encrypting(encryptor *e)
{
    writer *w = (writer *)e;
    /* It would have no package, and so look like any other that was cut short. */
    if (w->pending == 0)
        return err_new(ERR_INVALID, "WAL-G's KMS format cannot hold an empty object");
    w->package[NONCE_AT] |= LAST_BIT;
    return store_package(w, w->package + HEADER_SIZE, w->pending);
}

static void release_encryptor(encryptor *e)
{
    EVP_CIPHER_CTX_free(((writer *)e)->cipher);
}

typedef struct {
    decryptor base;
    EVP_CIPHER_CTX *cipher;
    uint8_t first[HEADER_SIZE];
    size_t blob_left;
    uint64_t number;
    bool has_ended;
    buf package; /* one that comes in pieces */
    uint8_t plain[PAYLOAD];
} reader;

static err *unwrap_key(const keyring *ring, const uint8_t *blob, data_key *out)
{
    const cipher_key *key = keyring_find(ring, CIPHER_KMS, 0);
    return key ? kms_unwrap(key->kms, blob, out) : keyring_lacks(ring, key_id_of_kind(CIPHER_KMS, 0));
}

/*
 * The wrapped key is opaque, so only the first header shows the format, and about one in 100,000 other
 * objects would pass for it. The caller must allow for that when the key is refused.
 */
static err *open_stream(const cipher_opening *opening, decryptor **out)
{
    const uint8_t *bytes = (const uint8_t *)buf_text(opening->bytes);
    data_key key = {0};
    if (opening->looks_plain || opening->bytes->length < KMS_BLOB_SIZE + HEADER_SIZE ||
        !is_header(bytes + KMS_BLOB_SIZE))
        return NULL;
    TRY(unwrap_key(opening->keys, bytes, &key));
    reader *r = NEW(reader);
    memcpy(r->first, bytes + KMS_BLOB_SIZE, HEADER_SIZE);
    r->base.key_id = key.owner;
    r->cipher = new_cipher(r->first[CIPHER_AT], &key, false);
    r->blob_left = KMS_BLOB_SIZE;
    *out = &r->base;
    return NULL;
}

static size_t package_size(const uint8_t *header)
{
    return HEADER_SIZE + payload_of(header) + TAG_SIZE;
}

static err *take_package(reader *r, const uint8_t *package)
{
    if (!is_header(package) || package[CIPHER_AT] != r->first[CIPHER_AT] ||
        ((package[NONCE_AT] ^ r->first[NONCE_AT]) & ~LAST_BIT) ||
        memcmp(package + NONCE_AT + 1, r->first + NONCE_AT + 1, NONCE_SIZE - 1) != 0)
        return cipher_damaged();
    TRY(open_package(r->cipher, package, r->number++, r->plain));
    r->has_ended = is_last(package);
    return sink_write(r->base.out, r->plain, payload_of(package));
}

static err *decrypt_more(decryptor *d, wire in)
{
    reader *r = (reader *)d;
    size_t skipped = MIN(in.left, r->blob_left);
    r->blob_left -= skipped;
    wire_take(&in, skipped);
    while (in.left > 0) {
        if (r->has_ended)
            return cipher_overlong();
        if (r->package.length == 0 && in.left >= HEADER_SIZE && in.left >= package_size(in.at)) {
            TRY(take_package(r, wire_take(&in, package_size(in.at))));
        } else if (r->package.length < HEADER_SIZE) {
            wire_gather(&in, &r->package, HEADER_SIZE);
        } else if (wire_gather(&in, &r->package, package_size((const uint8_t *)r->package.data))) {
            TRY(take_package(r, (const uint8_t *)r->package.data));
            buf_truncate(&r->package, 0);
        }
    }
    return NULL;
}

static err *finish_decrypting(decryptor *d)
{
    return ((reader *)d)->has_ended ? NULL : cipher_cut_short();
}

static void release_decryptor(decryptor *d)
{
    EVP_CIPHER_CTX_free(((reader *)d)->cipher);
    buf_free(&((reader *)d)->package);
}

static uint64_t nonce(const encryptor *e)
{
    return stream_of(((const writer *)e)->package);
}

static uint64_t body_size(uint64_t plain_size)
{
    return plain_size + divide_up(plain_size, PAYLOAD) * (HEADER_SIZE + TAG_SIZE);
}

static cipher_span body_span(const cipher_excerpt *x)
{
    uint64_t begin = x->plain.offset / PAYLOAD * PACKAGE;
    uint64_t end = divide_up(x->plain.offset + x->plain.length, PAYLOAD) * PACKAGE;
    return (cipher_span){begin, MIN(end, body_size(x->plain_size)) - begin};
}

static err *open_packages(EVP_CIPHER_CTX *cipher, const cipher_excerpt *x, uint8_t *body)
{
    AUTO_FREE uint8_t *plain = mem_alloc(PAYLOAD);
    const uint8_t *package = body;
    for (size_t done = 0; done < x->plain.length; package += PACKAGE) {
        uint64_t number = (x->plain.offset + done) / PAYLOAD, left = x->plain_size - number * PAYLOAD;
        if (!is_header(package) || payload_of(package) != MIN(left, PAYLOAD) ||
            is_last(package) != (left <= PAYLOAD) || stream_of(package) != x->nonce)
            return cipher_damaged();
        TRY(open_package(cipher, package, number, plain));
        size_t skipped = (x->plain.offset + done) % PAYLOAD,
               kept = MIN(PAYLOAD - skipped, x->plain.length - done);
        memcpy(body + done, plain + skipped, kept);
        done += kept;
    }
    return NULL;
}

static err *open_span(const keyring *ring, const cipher_excerpt *x, uint8_t *body, size_t length)
{
    (void)length;
    data_key key;
    TRY(x->header->length == KMS_BLOB_SIZE ? unwrap_key(ring, x->header->bytes, &key) : cipher_damaged());
    EVP_CIPHER_CTX *cipher = new_cipher(AES_GCM, &key, false);
    err *e = open_packages(cipher, x, body);
    EVP_CIPHER_CTX_free(cipher);
    return e;
}

const cipher_driver kms_driver = {
    .name = "AWS KMS",
    .encryptor_size = sizeof(writer),
    .begin = begin,
    .encrypt = encrypt_more,
    .finish_encrypting = finish_encrypting,
    .release_encryptor = release_encryptor,
    .open = open_stream,
    .decrypt = decrypt_more,
    .finish_decrypting = finish_decrypting,
    .release_decryptor = release_decryptor,
    .nonce = nonce,
    .body_size = body_size,
    .body_span = body_span,
    .open_span = open_span,
};
