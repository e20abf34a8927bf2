/*
 * WAL-G's libsodium format: a header, then chunks of 8 KiB under crypto_secretstream_xchacha20poly1305. The
 * last is shorter, even empty, and marked as final.
 *
 * Each chunk's nonce depends on all the chunks before it, so entering the stream takes the noted nonce.
 */
#include <sodium.h>

#include "storage/crypto/driver.h"

#define HEADER_SIZE crypto_secretstream_xchacha20poly1305_HEADERBYTES
#define OVERHEAD crypto_secretstream_xchacha20poly1305_ABYTES
#define CHUNK (8 * KIB)
#define STORED_CHUNK (CHUNK + OVERHEAD)
#define CHUNKS_AT_ONCE 32
/* libsodium's nonce is a 32-bit counter from 1, and then 8 bytes that depend on every chunk so far. */
#define COUNTER_SIZE 4

typedef crypto_secretstream_xchacha20poly1305_state stream_state;
_Static_assert(CIPHER_OPENING_SIZE == HEADER_SIZE + STORED_CHUNK, "a key is tried on the first chunk");
_Static_assert(CIPHER_SMALLEST_OBJECT == HEADER_SIZE + OVERHEAD, "an empty stream");
_Static_assert(sizeof((stream_state){0}.nonce) == COUNTER_SIZE + sizeof(uint64_t), "the library's nonce");

/* What both directions share: input that makes no whole chunk yet, and output that is not passed on yet. */
typedef struct chunker {
    stream_state state;
    const sink *out;
    size_t whole; /* the size of an input chunk */
    err *(*convert)(struct chunker *c, const uint8_t *chunk, size_t length);
    bool ended; /* the final chunk has been read */
    size_t pending, ready;
    uint8_t input[STORED_CHUNK];
    uint8_t output[CHUNKS_AT_ONCE * STORED_CHUNK];
} chunker;

static err *flush(chunker *c)
{
    size_t length = c->ready;
    c->ready = 0;
    return length > 0 ? sink_write(*c->out, c->output, length) : NULL;
}

static err *convert(chunker *c, const uint8_t *chunk, size_t length)
{
    if (c->ready + STORED_CHUNK > sizeof c->output)
        TRY(flush(c));
    c->pending = 0;
    return c->convert(c, chunk, length);
}

static err *take(chunker *c, wire in)
{
    while (in.left > 0) {
        if (c->pending == 0 && in.left >= c->whole) {
            TRY(convert(c, wire_take(&in, c->whole), c->whole));
            continue;
        }
        size_t length = MIN(in.left, c->whole - c->pending);
        memcpy(c->input + c->pending, wire_take(&in, length), length);
        if ((c->pending += length) == c->whole)
            TRY(convert(c, c->input, c->whole));
    }
    return NULL;
}

typedef struct {
    encryptor base;
    chunker chunks;
} writer;

static err *push_chunk(chunker *c, const uint8_t *chunk, size_t length)
{
    uint8_t tag = length < CHUNK ? crypto_secretstream_xchacha20poly1305_TAG_FINAL
                                 : crypto_secretstream_xchacha20poly1305_TAG_MESSAGE;
    crypto_secretstream_xchacha20poly1305_push(&c->state, c->output + c->ready, NULL, chunk, length, NULL, 0,
                                               tag);
    c->ready += length + OVERHEAD;
    return NULL;
}

static err *begin(encryptor *e, const cipher_key *key)
{
    chunker *c = &((writer *)e)->chunks;
    c->out = &e->out;
    c->whole = CHUNK;
    c->convert = push_chunk;
    crypto_secretstream_xchacha20poly1305_init_push(&c->state, e->header.bytes, key->bytes);
    e->header.length = HEADER_SIZE;
    return NULL;
}

static err *encrypt_more(encryptor *e, wire in)
{
    return take(&((writer *)e)->chunks, in);
}

static err *finish_encrypting(encryptor *e)
{
    chunker *c = &((writer *)e)->chunks;
    TRY(convert(c, c->input, c->pending));
    return flush(c);
}

typedef struct {
    decryptor base;
    chunker chunks;
    size_t header_left;
} reader;

static err *pull(stream_state *state, const uint8_t *chunk, size_t length, uint8_t *into, bool *is_final)
{
    uint8_t tag = 0;
    if (crypto_secretstream_xchacha20poly1305_pull(state, into, NULL, &tag, chunk, length, NULL, 0) != 0)
        return cipher_damaged();
    *is_final = tag == crypto_secretstream_xchacha20poly1305_TAG_FINAL;
    return NULL;
}

static err *pull_chunk(chunker *c, const uint8_t *chunk, size_t length)
{
    if (c->ended)
        return cipher_overlong();
    TRY(pull(&c->state, chunk, length, c->output + c->ready, &c->ended));
    c->ready += length - OVERHEAD;
    return NULL;
}

static bool opens(const cipher_key *key, const buf *opening)
{
    stream_state state;
    uint8_t plain[CHUNK];
    const uint8_t *bytes = (const uint8_t *)opening->data;
    size_t length = MIN(opening->length - HEADER_SIZE, STORED_CHUNK);
    return crypto_secretstream_xchacha20poly1305_init_pull(&state, bytes, key->bytes) == 0 &&
           crypto_secretstream_xchacha20poly1305_pull(&state, plain, NULL, NULL, bytes + HEADER_SIZE, length,
                                                      NULL, 0) == 0;
}

static err *open_stream(const cipher_opening *opening, decryptor **out)
{
    const buf *bytes = opening->bytes;
    VEC_EACH (key, &opening->keys->keys) {
        if (key->kind != CIPHER_LIBSODIUM || bytes->length < CIPHER_SMALLEST_OBJECT || !opens(key, bytes))
            continue;
        reader *r = NEW(reader);
        r->base.key_id = key->id;
        r->chunks.out = &r->base.out;
        r->chunks.whole = STORED_CHUNK;
        r->chunks.convert = pull_chunk;
        r->header_left = HEADER_SIZE;
        (void)!crypto_secretstream_xchacha20poly1305_init_pull(&r->chunks.state, (const uint8_t *)bytes->data,
                                                               key->bytes);
        *out = &r->base;
        break;
    }
    return NULL;
}

static err *decrypt_more(decryptor *d, wire in)
{
    reader *r = (reader *)d;
    size_t skipped = MIN(in.left, r->header_left);
    r->header_left -= skipped;
    wire_take(&in, skipped);
    TRY(take(&r->chunks, in));
    return flush(&r->chunks);
}

static err *finish_decrypting(decryptor *d)
{
    chunker *c = &((reader *)d)->chunks;
    if (c->pending > 0)
        TRY(convert(c, c->input, c->pending));
    return c->ended ? flush(c) : cipher_cut_short();
}

static uint64_t nonce(const encryptor *e)
{
    return load_u64(((const writer *)e)->chunks.state.nonce + COUNTER_SIZE);
}

static uint64_t body_size(uint64_t plain_size)
{
    return plain_size + (plain_size / CHUNK + 1) * OVERHEAD;
}

static cipher_span body_span(const cipher_excerpt *x)
{
    uint64_t begin = x->plain.offset / CHUNK * STORED_CHUNK, plain_end = x->plain.offset + x->plain.length;
    uint64_t end = plain_end == x->plain_size ? UINT64_MAX : divide_up(plain_end, CHUNK) * STORED_CHUNK;
    return (cipher_span){begin, MIN(end, body_size(x->plain_size)) - begin};
}

static err *open_span(const keyring *ring, const cipher_excerpt *x, uint8_t *body, size_t body_length)
{
    const cipher_key *key = keyring_find(ring, CIPHER_LIBSODIUM, x->key_id);
    if (!key)
        return keyring_refusal(ring, false);
    stream_state state;
    uint8_t chunk[CHUNK];
    uint32_t counter = (uint32_t)(x->plain.offset / CHUNK + 1);
    (void)!crypto_secretstream_xchacha20poly1305_init_pull(&state, x->header->bytes, key->bytes);
    memcpy(state.nonce, &counter, COUNTER_SIZE);
    memcpy(state.nonce + COUNTER_SIZE, &x->nonce, sizeof x->nonce);
    size_t skipped = x->plain.offset % CHUNK, done = 0;
    for (size_t at = 0; at < body_length; at += STORED_CHUNK, skipped = 0) {
        size_t length = MIN(body_length - at, STORED_CHUNK);
        bool is_final = false;
        TRY(pull(&state, body + at, length, chunk, &is_final));
        size_t kept = MIN(length - OVERHEAD - MIN(skipped, length - OVERHEAD), x->plain.length - done);
        memcpy(body + done, chunk + skipped, kept);
        done += kept;
    }
    return done == x->plain.length ? NULL : cipher_cut_short();
}

const cipher_driver libsodium_driver = {
    .name = "libsodium",
    .encryptor_size = sizeof(writer),
    .begin = begin,
    .encrypt = encrypt_more,
    .finish_encrypting = finish_encrypting,
    .open = open_stream,
    .decrypt = decrypt_more,
    .finish_decrypting = finish_decrypting,
    .nonce = nonce,
    .body_size = body_size,
    .body_span = body_span,
    .open_span = open_span,
};
