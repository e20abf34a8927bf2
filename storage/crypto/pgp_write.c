/*
 * Writes an OpenPGP message as WAL-G does, and enters one that was written here without a note.
 *
 * It is one packet of data in AES-128-CFB, around one literal packet. Their lengths are not known beforehand,
 * so both come in pieces. Ours are all 64 KiB, but for the last, so a byte's place can be computed. CFB needs
 * only the key and the block before, so decrypting can start anywhere.
 *
 * That passes by the SHA-1 at the end. Whoever enters a message must check the content by other means, as a
 * restore does with the hashes in the index, which is read whole. Here we check all that is not content.
 */
#include <sodium.h>

#include "storage/crypto/pgp_message.h"

#define PIECE_BITS 16
#define PIECE ((size_t)1 << PIECE_BITS)
/* The length of a piece after which another follows. */
#define PIECE_MARK (0xE0 | PIECE_BITS)
/* Binary, with no name and no time. */
#define LITERAL_OPENING "b\0\0\0\0\0"
#define LITERAL_OPENING_SIZE 6
/* Where the literal packet's first length lies among the encrypted bytes. */
#define LITERAL_AT (PGP_PREFIX_SIZE + 1)

/* Cuts a packet's body into pieces. */
typedef struct {
    size_t length;
    uint8_t bytes[PGP_LENGTH_SIZE + PIECE];
} piece_buffer;

typedef struct {
    encryptor base;
    pgp_keys *keys;
    EVP_CIPHER_CTX *cipher;
    EVP_MD_CTX *sha1;
    hasher *bodies; /* of all packets, until the note begins */
    cipher_note note;
    piece_buffer literal, encrypted;
} writer;

static uint8_t *free_space(piece_buffer *p)
{
    return p->bytes + PGP_LENGTH_SIZE + p->length;
}

/* The piece with its length before it. Only the last is not full. */
static wire take_piece(piece_buffer *p)
{
    size_t length = p->length;
    p->length = 0;
    if (length < PIECE) {
        pgp_store_length(p->bytes, (uint32_t)length);
        return (wire){p->bytes, PGP_LENGTH_SIZE + length};
    }
    p->bytes[PGP_LENGTH_SIZE - 1] = PIECE_MARK;
    return (wire){p->bytes + PGP_LENGTH_SIZE - 1, 1 + length};
}

static err *store_piece(writer *w)
{
    wire piece = take_piece(&w->encrypted);
    return sink_write(w->base.out, piece.at, piece.left);
}

static void encrypt_into(writer *w, const uint8_t *plain, size_t length, uint8_t *into)
{
    int made = 0;
    openssl_must(EVP_EncryptUpdate(w->cipher, into, &made, plain, (int)length));
}

/* Adds to the stored packet. Unless `is_plain`, the bytes are encrypted already. */
static err *add_stored(writer *w, wire in, bool is_plain)
{
    if (is_plain)
        openssl_must(EVP_DigestUpdate(w->sha1, in.at, in.left));
    while (in.left > 0) {
        size_t length = MIN(in.left, PIECE - w->encrypted.length);
        if (is_plain)
            encrypt_into(w, wire_take(&in, length), length, free_space(&w->encrypted));
        else
            memcpy(free_space(&w->encrypted), wire_take(&in, length), length);
        if (w->bodies)
            hasher_add(w->bodies, free_space(&w->encrypted), length);
        if ((w->encrypted.length += length) == PIECE)
            TRY(store_piece(w));
    }
    return NULL;
}

static err *encrypt_more(encryptor *e, wire in)
{
    writer *w = (writer *)e;
    while (in.left > 0) {
        size_t length = MIN(in.left, PIECE - w->literal.length);
        memcpy(free_space(&w->literal), wire_take(&in, length), length);
        if ((w->literal.length += length) == PIECE)
            TRY(add_stored(w, take_piece(&w->literal), true));
    }
    return NULL;
}

static err *begin(encryptor *e, const cipher_key *secret)
{
    writer *w = (writer *)e;
    AUTO_BUF buf packets = {0};
    data_key key;
    TRY(pgp_session_begin(w->keys = secret->pgp, e->is_index, &key, &packets));
    memcpy(e->header.bytes, packets.data, packets.length);
    e->header.bytes[packets.length] = PGP_TAG_BYTE(PGP_PROTECTED_DATA);
    e->header.length = packets.length + 1;
    w->bodies = hasher_new();
    pgp_piece packet;
    for (wire in = {e->header.bytes, packets.length}; pgp_next_packet(&in, &packet);)
        hasher_add(w->bodies, packet.body.at, packet.body.left);

    uint8_t opening[LITERAL_AT] = {0};
    w->cipher = mem_required(EVP_CIPHER_CTX_new());
    w->sha1 = mem_required(EVP_MD_CTX_new());
    openssl_must(EVP_EncryptInit_ex(w->cipher, EVP_aes_128_cfb128(), NULL, key.bytes, opening));
    openssl_must(EVP_DigestInit_ex(w->sha1, EVP_sha1(), NULL));
    randombytes_buf(opening, PGP_BLOCK);
    memcpy(opening + PGP_BLOCK, opening + PGP_BLOCK - 2, 2);
    opening[PGP_PREFIX_SIZE] = PGP_TAG_BYTE(PGP_LITERAL);
    /* These few bytes stay in the buffers, so nothing goes out before the header. */
    TRY(add_stored(w, (wire){&(uint8_t){PGP_DATA_VERSION}, 1}, false));
    TRY(add_stored(w, (wire){opening, sizeof opening}, true));
    return encrypt_more(e, (wire){(const uint8_t *)LITERAL_OPENING, LITERAL_OPENING_SIZE});
}

cipher_note *encryptor_note(encryptor *e)
{
    return e && e->header.kind == CIPHER_OPENPGP ? &((writer *)e)->note : NULL;
}

/* Adds whatever plain bytes are encrypted to these. */
static err *add_readable(writer *w, wire in)
{
    while (in.left > 0) {
        /* The packet's version precedes the first block. */
        size_t length = MIN(in.left, PGP_BLOCK - (w->encrypted.length + PGP_BLOCK - 1) % PGP_BLOCK);
        uint8_t plain[PGP_BLOCK];
        EVP_CIPHER_CTX *trial = mem_required(EVP_CIPHER_CTX_new());
        openssl_must(EVP_CIPHER_CTX_copy(trial, w->cipher));
        openssl_must(EVP_EncryptUpdate(trial, plain, &(int){0}, wire_take(&in, length), (int)length));
        EVP_CIPHER_CTX_free(trial);
        TRY(add_stored(w, (wire){plain, length}, true));
    }
    return NULL;
}

static err *add_note(writer *w)
{
    AUTO_BUF buf note = {0};
    uint8_t opening[1 + PGP_LENGTH_SIZE] = {PGP_TAG_BYTE(PGP_NOTE)};
    pgp_store_length(opening + 1, (uint32_t)pgp_note_size(&w->note));
    TRY(add_stored(w, (wire){opening, sizeof opening}, true));
    pgp_note_encode(w->keys, &w->note, hasher_finish(w->bodies).low, &note);
    w->bodies = NULL;
    return add_readable(w, (wire){(const uint8_t *)note.data, note.length});
}

static err *finish_encrypting(encryptor *e)
{
    writer *w = (writer *)e;
    uint8_t seal[PGP_SEAL_SIZE] = PGP_SEAL_OPENING;
    size_t opening = strlen(PGP_SEAL_OPENING);
    TRY(add_stored(w, take_piece(&w->literal), true));
    TRY(pgp_note_size(&w->note) > 0 ? add_note(w) : NULL);
    openssl_must(EVP_DigestUpdate(w->sha1, seal, opening));
    openssl_must(EVP_DigestFinal_ex(w->sha1, seal + opening, NULL));
    encrypt_into(w, seal, sizeof seal, seal);
    TRY(add_stored(w, (wire){seal, sizeof seal}, false));
    e->header.ending = hash64(seal, sizeof seal, 0);
    return store_piece(w);
}

static void release_encryptor(encryptor *e)
{
    writer *w = (writer *)e;
    EVP_CIPHER_CTX_free(w->cipher);
    EVP_MD_CTX_free(w->sha1);
    if (w->bodies)
        hasher_finish(w->bodies);
    cipher_note_free(&w->note);
}

/* A stretch of a packet's body of `size` bytes. */
typedef struct {
    uint64_t begin, end, size;
} stretch;

/* How many bytes, lengths included, hold the first `count` of a body. The whole has its last length too. */
static uint64_t in_pieces(uint64_t count, uint64_t size)
{
    uint64_t full = size / PIECE;
    return count + (count > full * PIECE || count == size ? full + PGP_LENGTH_SIZE : divide_up(count, PIECE));
}

/* Takes the lengths out of the stretch at `from`, and says whether they were right. `to` is no later. */
static bool join_pieces(stretch s, const uint8_t *from, uint8_t *to)
{
    uint64_t last = s.size - s.size % PIECE;
    uint8_t last_length[PGP_LENGTH_SIZE];
    pgp_store_length(last_length, (uint32_t)(s.size % PIECE));
    for (uint64_t at = s.begin; at < s.end || (at == last && at == s.size);) {
        if (at == last && memcmp(from, last_length, sizeof last_length) != 0)
            return false;
        if (at == s.size)
            break;
        if (at == last)
            from += sizeof last_length;
        else if (at % PIECE == 0 && *from++ != PIECE_MARK)
            return false;
        size_t length = MIN(s.end - at, PIECE - at % PIECE);
        memmove(to, from, length);
        to += length;
        from += length;
        at += length;
    }
    return true;
}

/* Where an excerpt lies in each layer. */
typedef struct {
    stretch literal;
    uint64_t begin, end; /* of that among the encrypted bytes */
    stretch stored;      /* begins with a block of cipher text, or with the packet's version */
} placement;

static uint64_t stored_body_size(uint64_t plain_size)
{
    uint64_t literal = LITERAL_OPENING_SIZE + plain_size;
    return 1 + LITERAL_AT + in_pieces(literal, literal) + PGP_SEAL_SIZE;
}

static placement place(const cipher_excerpt *x)
{
    uint64_t offset = x->plain.offset, size = stored_body_size(x->plain_size);
    placement p = {{offset ? LITERAL_OPENING_SIZE + offset : 0,
                    LITERAL_OPENING_SIZE + offset + x->plain.length, LITERAL_OPENING_SIZE + x->plain_size}};
    p.begin = LITERAL_AT + in_pieces(p.literal.begin, p.literal.size);
    p.end = LITERAL_AT + in_pieces(p.literal.end, p.literal.size);
    p.stored = (stretch){offset ? 1 + (p.begin / PGP_BLOCK - 1) * PGP_BLOCK : 0,
                         p.literal.end == p.literal.size ? size : 1 + p.end, size};
    return p;
}

static uint64_t body_size(uint64_t plain_size)
{
    return in_pieces(stored_body_size(plain_size), stored_body_size(plain_size));
}

static cipher_span body_span(const cipher_excerpt *x)
{
    stretch s = place(x).stored;
    uint64_t begin = in_pieces(s.begin, s.size);
    return (cipher_span){begin, in_pieces(s.end, s.size) - begin};
}

static bool begins_well(EVP_CIPHER_CTX *cipher, const uint8_t *stored)
{
    uint8_t opening[PGP_BLOCK + LITERAL_AT] = {0};
    memcpy(opening + PGP_BLOCK, stored + 1, LITERAL_AT);
    pgp_decrypt_blocks(cipher, opening, LITERAL_AT, opening);
    return stored[0] == PGP_DATA_VERSION && memcmp(opening + PGP_BLOCK - 2, opening + PGP_BLOCK, 2) == 0 &&
           opening[PGP_PREFIX_SIZE] == PGP_TAG_BYTE(PGP_LITERAL);
}

static bool open_placed(EVP_CIPHER_CTX *cipher, placement p, uint64_t ending, uint8_t *body)
{
    bool is_first = p.literal.begin == 0;
    if (!join_pieces(p.stored, body, body) || (is_first && !begins_well(cipher, body)))
        return false;
    /* We cannot compute the seal, but WAL-G needs it to be intact. */
    if (p.stored.end == p.stored.size && ending &&
        ending != hash64(body + p.stored.end - p.stored.begin - PGP_SEAL_SIZE, PGP_SEAL_SIZE, 0))
        return false;
    uint64_t first = p.begin - p.begin % PGP_BLOCK;
    pgp_decrypt_blocks(cipher, body + is_first, p.end - first, body);
    if (!join_pieces(p.literal, body + p.begin - first, body))
        return false;
    if (!is_first)
        return true;
    bool is_ours = memcmp(body, LITERAL_OPENING, LITERAL_OPENING_SIZE) == 0;
    memmove(body, body + LITERAL_OPENING_SIZE, p.literal.end - LITERAL_OPENING_SIZE);
    return is_ours;
}

static err *open_span(const keyring *ring, const cipher_excerpt *x, uint8_t *body, size_t length)
{
    (void)length;
    data_key key;
    if (x->header->length == 0)
        return cipher_damaged();
    TRY(pgp_session_open(pgp_keys_of(ring), x->header->bytes, x->header->length - 1, false, &key));
    EVP_CIPHER_CTX *cipher = pgp_block_cipher(&key);
    bool is_sound = open_placed(cipher, place(x), x->header->ending, body);
    EVP_CIPHER_CTX_free(cipher);
    return is_sound ? NULL : cipher_damaged();
}

static uint64_t nonce(const encryptor *e)
{
    (void)e;
    return 0;
}

const cipher_driver openpgp_driver = {
    .name = "OpenPGP",
    .encryptor_size = sizeof(writer),
    .begin = begin,
    .encrypt = encrypt_more,
    .finish_encrypting = finish_encrypting,
    .release_encryptor = release_encryptor,
    .open = pgp_open,
    .decrypt = pgp_decrypt,
    .finish_decrypting = pgp_finish_decrypting,
    .release_decryptor = pgp_release_decryptor,
    .nonce = nonce,
    .body_size = body_size,
    .body_span = body_span,
    .open_span = open_span,
};
