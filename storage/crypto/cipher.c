#include "storage/crypto/cipher.h"

#include <sodium.h>

#include "base/wire.h"

#define OVERHEAD (CIPHER_STORED_CHUNK - CIPHER_CHUNK)
#define CHUNKS_AT_ONCE 32
/* libsodium's nonce is a 32-bit counter from 1, and then 8 bytes that depend on every chunk so far. */
#define COUNTER_SIZE 4

typedef crypto_secretstream_xchacha20poly1305_state stream_state;
_Static_assert(OVERHEAD == crypto_secretstream_xchacha20poly1305_ABYTES, "the format's chunk");
_Static_assert(sizeof((stream_state){0}.nonce) == COUNTER_SIZE + sizeof(uint64_t), "the library's nonce");

uint64_t cipher_stored_size(uint64_t plain_size)
{
    return CIPHER_HEADER_SIZE + plain_size + (plain_size / CIPHER_CHUNK + 1) * OVERHEAD;
}

/* What both directions share: input that makes no whole chunk yet, and output that is not passed on yet. */
typedef struct chunker {
    stream_state state;
    sink out;
    size_t whole; /* the size of an input chunk */
    err *(*convert)(struct chunker *c, const uint8_t *chunk, size_t length);
    size_t pending, ready;
    uint8_t input[CIPHER_STORED_CHUNK];
    uint8_t output[CIPHER_HEADER_SIZE + CHUNKS_AT_ONCE * CIPHER_STORED_CHUNK];
} chunker;

static err *flush(chunker *c)
{
    size_t length = c->ready;
    c->ready = 0;
    return length > 0 ? sink_write(c->out, c->output, length) : NULL;
}

static err *convert(chunker *c, const uint8_t *chunk, size_t length)
{
    if (c->ready + CIPHER_STORED_CHUNK > sizeof c->output)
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

struct encryptor {
    chunker chunks;
    cipher_header header;
};

static err *push_chunk(chunker *c, const uint8_t *chunk, size_t length)
{
    uint8_t tag = length < CIPHER_CHUNK ? crypto_secretstream_xchacha20poly1305_TAG_FINAL
                                        : crypto_secretstream_xchacha20poly1305_TAG_MESSAGE;
    crypto_secretstream_xchacha20poly1305_push(&c->state, c->output + c->ready, NULL, chunk, length, NULL, 0,
                                               tag);
    c->ready += length + OVERHEAD;
    return NULL;
}

encryptor *encryptor_new(const cipher_key *key, sink out)
{
    encryptor *e = NEW(encryptor);
    chunker *c = &e->chunks;
    c->out = out;
    c->whole = CIPHER_CHUNK;
    c->convert = push_chunk;
    crypto_secretstream_xchacha20poly1305_init_push(&c->state, e->header.bytes, key->bytes);
    memcpy(c->output, e->header.bytes, c->ready = CIPHER_HEADER_SIZE);
    return e;
}

static err *encrypt_next(void *context, const void *data, size_t length)
{
    return take(&((encryptor *)context)->chunks, (wire){data, length});
}

sink encryptor_sink(encryptor *e)
{
    return (sink){encrypt_next, e};
}

err *encryptor_finish(encryptor *e)
{
    TRY(convert(&e->chunks, e->chunks.input, e->chunks.pending));
    return flush(&e->chunks);
}

void encryptor_free(encryptor *e)
{
    free(e);
}

cipher_header encryptor_header(const encryptor *e)
{
    return e->header;
}

uint64_t encryptor_nonce(const encryptor *e)
{
    return load_u64(e->chunks.state.nonce + COUNTER_SIZE);
}

struct decryptor {
    chunker chunks;
    size_t header_left;
    bool ended;
    uint64_t key_id;
};

static err *pull(stream_state *state, const uint8_t *chunk, size_t length, uint8_t *into, bool *is_final)
{
    uint8_t tag = 0;
    if (crypto_secretstream_xchacha20poly1305_pull(state, into, NULL, &tag, chunk, length, NULL, 0) != 0)
        return err_new(ERR_CORRUPT, "the encrypted data is damaged or cut short");
    *is_final = tag == crypto_secretstream_xchacha20poly1305_TAG_FINAL;
    return NULL;
}

static err *pull_chunk(chunker *c, const uint8_t *chunk, size_t length)
{
    decryptor *d = (decryptor *)c;
    if (d->ended)
        return err_new(ERR_CORRUPT, "the encrypted data goes on after its end");
    TRY(pull(&c->state, chunk, length, c->output + c->ready, &d->ended));
    c->ready += length - OVERHEAD;
    return NULL;
}

static bool opens(const cipher_key *key, const buf *opening)
{
    stream_state state;
    uint8_t plain[CIPHER_CHUNK];
    const uint8_t *bytes = (const uint8_t *)opening->data;
    size_t length = MIN(opening->length - CIPHER_HEADER_SIZE, CIPHER_STORED_CHUNK);
    return crypto_secretstream_xchacha20poly1305_init_pull(&state, bytes, key->bytes) == 0 &&
           crypto_secretstream_xchacha20poly1305_pull(&state, plain, NULL, NULL, bytes + CIPHER_HEADER_SIZE,
                                                      length, NULL, 0) == 0;
}

decryptor *decryptor_new(const keyring *ring, const buf *opening, sink out)
{
    VEC_EACH (key, &ring->keys) {
        if (opening->length < cipher_stored_size(0) || !opens(key, opening))
            continue;
        decryptor *d = NEW(decryptor);
        d->chunks.out = out;
        d->chunks.whole = CIPHER_STORED_CHUNK;
        d->chunks.convert = pull_chunk;
        d->header_left = CIPHER_HEADER_SIZE;
        d->key_id = key->id;
        (void)!crypto_secretstream_xchacha20poly1305_init_pull(&d->chunks.state,
                                                               (const uint8_t *)opening->data, key->bytes);
        return d;
    }
    return NULL;
}

uint64_t decryptor_key_id(const decryptor *d)
{
    return d->key_id;
}

static err *decrypt_next(void *context, const void *data, size_t length)
{
    decryptor *d = context;
    size_t skipped = MIN(length, d->header_left);
    d->header_left -= skipped;
    TRY(take(&d->chunks, (wire){(const uint8_t *)data + skipped, length - skipped}));
    return flush(&d->chunks);
}

sink decryptor_sink(decryptor *d)
{
    return (sink){decrypt_next, d};
}

err *decryptor_finish(decryptor *d)
{
    if (d->chunks.pending > 0)
        TRY(convert(&d->chunks, d->chunks.input, d->chunks.pending));
    return d->ended ? flush(&d->chunks) : err_new(ERR_CORRUPT, "the encrypted data is cut short");
}

void decryptor_free(decryptor *d)
{
    free(d);
}

cipher_span cipher_stored_span(cipher_span plain, uint64_t stored_size)
{
    uint64_t begin = CIPHER_HEADER_SIZE + plain.offset / CIPHER_CHUNK * CIPHER_STORED_CHUNK;
    uint64_t end =
        CIPHER_HEADER_SIZE + divide_up(plain.offset + plain.length, CIPHER_CHUNK) * CIPHER_STORED_CHUNK;
    return (cipher_span){begin, MIN(end, stored_size) - begin};
}

err *cipher_open_span(const cipher_key *key, const cipher_header *header, uint64_t nonce, cipher_span plain,
                      uint8_t *stored, size_t stored_length)
{
    stream_state state;
    uint8_t chunk[CIPHER_CHUNK];
    uint32_t counter = (uint32_t)(plain.offset / CIPHER_CHUNK + 1);
    (void)!crypto_secretstream_xchacha20poly1305_init_pull(&state, header->bytes, key->bytes);
    memcpy(state.nonce, &counter, COUNTER_SIZE);
    memcpy(state.nonce + COUNTER_SIZE, &nonce, sizeof nonce);
    size_t skipped = plain.offset % CIPHER_CHUNK, done = 0;
    for (size_t at = 0; at < stored_length; at += CIPHER_STORED_CHUNK, skipped = 0) {
        size_t length = MIN(stored_length - at, CIPHER_STORED_CHUNK);
        bool is_final = false;
        TRY(pull(&state, stored + at, length, chunk, &is_final));
        size_t kept = MIN(length - OVERHEAD - MIN(skipped, length - OVERHEAD), plain.length - done);
        memcpy(stored + done, chunk + skipped, kept);
        done += kept;
    }
    return done == plain.length ? NULL : err_new(ERR_CORRUPT, "the encrypted data is cut short");
}
