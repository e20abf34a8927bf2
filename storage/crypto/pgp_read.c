/*
 * Reads an OpenPGP message from its start, as WAL-G, WAL-E, GnuPG or wal-c wrote it.
 *
 * A message is packets within packets. The stored ones hold the wrapped keys and the encrypted data. That
 * holds a literal packet, which may be signed and compressed. Each layer has lengths of its own.
 *
 * Only the SHA-1 at the very end proves the content, so the reader fails unless that came and was right. A
 * message without one is refused. Signatures are not checked.
 */
#define ZLIB_CONST
#include <sodium.h>
#include <zlib.h>

#include "storage/crypto/pgp_message.h"

#define BATCH (64 * KIB)
/* Of all packets that hold no content, in each layer. */
#define SKIPPED_LIMIT (2 * NOTE_TEXT_LIMIT)
/* Readers must pass over the tags from here on that they do not know. */
#define FIRST_OPTIONAL_TAG 40
/* A literal packet has a mode and the length of a name, then that name and a time. */
#define LITERAL_NAME_AT 2
#define LITERAL_TIME_SIZE 4

enum { UNCOMPRESSED = 0, ZIP = 1, ZLIB = 2 };

EVP_CIPHER_CTX *pgp_block_cipher(const data_key *key)
{
    EVP_CIPHER_CTX *cipher = mem_required(EVP_CIPHER_CTX_new());
    const EVP_CIPHER *aes = key->length == 16   ? EVP_aes_128_ecb()
                            : key->length == 24 ? EVP_aes_192_ecb()
                                                : EVP_aes_256_ecb();
    openssl_must(EVP_EncryptInit_ex(cipher, aes, NULL, key->bytes, NULL));
    return cipher;
}

/* OpenSSL's CFB takes one block at a time. All the masks can be computed at once, which is much faster. */
void pgp_decrypt_blocks(EVP_CIPHER_CTX *cipher, const uint8_t *stored, size_t length, uint8_t *into)
{
    typedef uint8_t block __attribute__((vector_size(PGP_BLOCK), aligned(1), may_alias));
    uint8_t masks[8 * KIB];
    for (size_t at = 0; at < length; at += sizeof masks) {
        size_t count = MIN(length - at, sizeof masks), i = 0;
        const uint8_t *from = stored + at + PGP_BLOCK;
        int made = 0;
        openssl_must(EVP_EncryptUpdate(cipher, masks, &made, stored + at, (int)round_up(count, PGP_BLOCK)));
        for (; i + PGP_BLOCK <= count; i += PGP_BLOCK)
            *(block *)(into + at + i) = *(const block *)(from + i) ^ *(const block *)(masks + i);
        for (; i < count; i++)
            into[at + i] = from[i] ^ masks[i];
    }
}

/* A run of packets, of which exactly one holds content. */
typedef struct {
    pgp_splitter packets;
    bool has_begun, has_ended; /* that one */
    size_t skipped;
} layer;

/* `*piece` gets tag 0 if there is nothing to act on yet. */
static err *next_piece(layer *l, wire *in, pgp_piece *piece)
{
    return pgp_split(&l->packets, in, piece) ? NULL : cipher_damaged();
}

static err *enter_content(layer *l, const pgp_piece *piece)
{
    if (l->has_ended)
        return cipher_overlong();
    l->has_begun = true;
    l->has_ended = piece->is_last;
    return NULL;
}

static err *skip(layer *l, const pgp_piece *piece, bool is_allowed)
{
    l->skipped += piece->body.left + piece->is_last;
    if (!is_allowed && piece->tag != PGP_MARKER)
        return l->has_ended ? cipher_overlong() : cipher_damaged();
    return l->skipped > SKIPPED_LIMIT ? err_new(ERR_CORRUPT, "the OpenPGP message has too many other packets")
                                      : NULL;
}

static err *check_whole(const layer *l)
{
    return l->has_begun && pgp_splitter_is_whole(&l->packets) ? NULL : cipher_cut_short();
}

/* Takes the next of the stored packets. `*data` gets the encrypted bytes in it, which may be none. */
static err *next_encrypted(layer *stored, wire *in, wire *data)
{
    pgp_piece piece;
    *data = (wire){0};
    if (stored->has_ended)
        return cipher_overlong();
    TRY(next_piece(stored, in, &piece));
    if (piece.tag == 0)
        return NULL;
    if (piece.tag != PGP_PROTECTED_DATA)
        return skip(stored, &piece, piece.tag == PGP_PUBLIC_KEY_SESSION || piece.tag == PGP_PASSWORD_SESSION);
    TRY(enter_content(stored, &piece));
    if (piece.offset == 0 && piece.body.left > 0 && wire_get(&piece.body, 1) != PGP_DATA_VERSION)
        return cipher_damaged();
    *data = piece.body;
    return NULL;
}

typedef struct {
    decryptor base;
    layer outer;
    EVP_CIPHER_CTX *cipher;
    EVP_MD_CTX *sha1;
    size_t stored_length, plain_length; /* of what waits in the buffers */
    size_t prefix_left;
    layer decrypted, inflated;
    int compression; /* -1 unless a compressed packet has begun */
    z_stream inflater;
    bool has_inflated_all;
    uint64_t content_at; /* in the literal packet, as far as is known */
    uint64_t literal_length;
    /* The last block that was decrypted, and then those that are not yet. */
    uint8_t stored[PGP_BLOCK + BATCH];
    /* The newest bytes are held back, since they may be the seal. */
    uint8_t plain[PGP_SEAL_SIZE + BATCH];
    uint8_t expanded[BATCH];
} reader;

static err *take_literal(reader *r, wire in)
{
    while (in.left > 0 && r->literal_length < r->content_at) {
        uint64_t byte = wire_get(&in, 1);
        if (++r->literal_length == LITERAL_NAME_AT)
            r->content_at += byte;
    }
    return in.left > 0 ? sink_write(r->base.out, in.at, in.left) : NULL;
}

static err *skip_beside_content(layer *l, const pgp_piece *piece)
{
    return skip(l, piece,
                piece->tag == PGP_SIGNATURE || piece->tag == PGP_ONE_PASS_SIGNATURE ||
                    piece->tag >= FIRST_OPTIONAL_TAG);
}

static err *take_inflated(reader *r, wire in)
{
    for (pgp_piece piece; in.left > 0;) {
        TRY(next_piece(&r->inflated, &in, &piece));
        if (piece.tag == PGP_LITERAL) {
            TRY(enter_content(&r->inflated, &piece));
            TRY(take_literal(r, piece.body));
        } else if (piece.tag != 0) {
            TRY(skip_beside_content(&r->inflated, &piece));
        }
    }
    return NULL;
}

static err *begin_inflating(reader *r, int algorithm)
{
    if (algorithm > ZLIB)
        return err_new(ERR_CORRUPT, "the OpenPGP message is compressed with bzip2 or an unknown method");
    r->compression = algorithm;
    if (algorithm != UNCOMPRESSED &&
        inflateInit2(&r->inflater, algorithm == ZIP ? -MAX_WBITS : MAX_WBITS) != Z_OK)
        mem_exhausted();
    return NULL;
}

static err *take_compressed(reader *r, wire in)
{
    if (r->compression < 0 && in.left > 0)
        TRY(begin_inflating(r, (int)wire_get(&in, 1)));
    if (r->compression <= UNCOMPRESSED)
        return take_inflated(r, in);
    z_stream *z = &r->inflater;
    z->next_in = in.at;
    z->avail_in = (uInt)in.left;
    while (!r->has_inflated_all && (z->avail_in > 0 || z->avail_out == 0)) {
        z->next_out = r->expanded;
        z->avail_out = sizeof r->expanded;
        int outcome = inflate(z, Z_NO_FLUSH);
        if (outcome != Z_OK && outcome != Z_STREAM_END && outcome != Z_BUF_ERROR)
            return cipher_damaged();
        r->has_inflated_all = outcome == Z_STREAM_END;
        TRY(take_inflated(r, (wire){r->expanded, sizeof r->expanded - z->avail_out}));
    }
    return z->avail_in > 0 ? cipher_overlong() : NULL;
}

static err *take_decrypted(reader *r, wire in)
{
    size_t prefix = MIN(in.left, r->prefix_left);
    openssl_must(EVP_DigestUpdate(r->sha1, in.at, in.left));
    wire_take(&in, prefix);
    r->prefix_left -= prefix;
    for (pgp_piece piece; in.left > 0;) {
        TRY(next_piece(&r->decrypted, &in, &piece));
        if (piece.tag == PGP_LITERAL || piece.tag == PGP_COMPRESSED) {
            TRY(enter_content(&r->decrypted, &piece));
            TRY(piece.tag == PGP_LITERAL ? take_literal(r, piece.body) : take_compressed(r, piece.body));
        } else if (piece.tag != 0) {
            TRY(skip_beside_content(&r->decrypted, &piece));
        }
    }
    return NULL;
}

/* `length` is of whole blocks, except at the end. */
static err *decrypt_stored(reader *r, size_t length)
{
    pgp_decrypt_blocks(r->cipher, r->stored, length, r->plain + r->plain_length);
    r->stored_length -= length;
    memmove(r->stored, r->stored + length, PGP_BLOCK + r->stored_length);
    size_t all = r->plain_length + length;
    r->plain_length = MIN(all, PGP_SEAL_SIZE);
    err *e = take_decrypted(r, (wire){r->plain, all - r->plain_length});
    memmove(r->plain, r->plain + all - r->plain_length, r->plain_length);
    return e;
}

err *pgp_decrypt(decryptor *d, wire in)
{
    reader *r = (reader *)d;
    for (wire data; in.left > 0;) {
        TRY(next_encrypted(&r->outer, &in, &data));
        while (data.left > 0) {
            size_t length = MIN(data.left, BATCH - r->stored_length);
            memcpy(r->stored + PGP_BLOCK + r->stored_length, wire_take(&data, length), length);
            if ((r->stored_length += length) == BATCH)
                TRY(decrypt_stored(r, BATCH));
        }
    }
    return decrypt_stored(r, r->stored_length - r->stored_length % PGP_BLOCK);
}

err *pgp_finish_decrypting(decryptor *d)
{
    reader *r = (reader *)d;
    size_t opening = strlen(PGP_SEAL_OPENING);
    uint8_t hash[EVP_MAX_MD_SIZE];
    TRY(check_whole(&r->outer));
    TRY(decrypt_stored(r, r->stored_length));
    openssl_must(EVP_DigestUpdate(r->sha1, PGP_SEAL_OPENING, opening));
    openssl_must(EVP_DigestFinal_ex(r->sha1, hash, NULL));
    if (r->plain_length < PGP_SEAL_SIZE || memcmp(r->plain, PGP_SEAL_OPENING, opening) != 0 ||
        sodium_memcmp(r->plain + opening, hash, PGP_SEAL_SIZE - opening) != 0)
        return cipher_damaged();
    TRY(check_whole(&r->decrypted));
    TRY(r->compression >= 0 ? check_whole(&r->inflated) : NULL);
    bool is_cut =
        r->literal_length < r->content_at || (r->compression > UNCOMPRESSED && !r->has_inflated_all);
    return is_cut ? cipher_cut_short() : NULL;
}

void pgp_release_decryptor(decryptor *d)
{
    reader *r = (reader *)d;
    EVP_CIPHER_CTX_free(r->cipher);
    EVP_MD_CTX_free(r->sha1);
    if (r->compression > UNCOMPRESSED)
        inflateEnd(&r->inflater);
}

static err *check_data_packet(wire rest)
{
    pgp_piece packet;
    pgp_next_packet(&rest, &packet);
    if (packet.tag == PGP_PROTECTED_DATA)
        return NULL;
    return key_failure_as_certain(
        err_hint(err_new(ERR_KEY, "it is an OpenPGP message %s (or its first bytes are damaged)",
                         packet.tag == PGP_AEAD_DATA ? "in GnuPG's OCB mode, which wal-c cannot read"
                                                     : "with no check of integrity, so it may be forged"),
                 "if you trust it, decrypt it with gpg, and store it again with `wal-c st put`"));
}

err *pgp_open(const cipher_opening *opening, decryptor **out)
{
    const uint8_t *bytes = (const uint8_t *)buf_text(opening->bytes);
    size_t length = pgp_session_length(bytes, MIN(opening->bytes->length, CIPHER_OPENING_SIZE));
    data_key key;
    if (length == 0)
        return NULL;
    TRY(check_data_packet((wire){bytes + length, opening->bytes->length - length}));
    TRY(pgp_session_open(pgp_keys_of(opening->keys), bytes, length, opening->is_index, &key));
    reader *r = NEW(reader);
    r->base.key_id = key.owner;
    r->cipher = pgp_block_cipher(&key);
    r->sha1 = mem_required(EVP_MD_CTX_new());
    openssl_must(EVP_DigestInit_ex(r->sha1, EVP_sha1(), NULL));
    r->prefix_left = PGP_PREFIX_SIZE;
    r->compression = -1;
    r->content_at = LITERAL_NAME_AT + LITERAL_TIME_SIZE;
    *out = &r->base;
    return NULL;
}
