#include "storage/crypto/driver.h"

/* Readers try them in this order. */
static const cipher_driver *const drivers[CIPHER_KINDS] = {
    [CIPHER_LIBSODIUM] = &libsodium_driver, [CIPHER_OPENPGP] = &openpgp_driver, [CIPHER_KMS] = &kms_driver};

const char *cipher_name(cipher_kind kind)
{
    return drivers[kind]->name;
}

static encryptor *start(const cipher_key *key, sink out, bool is_index)
{
    const cipher_driver *driver = drivers[key->kind];
    encryptor *e = mem_zeroed(1, driver->encryptor_size);
    e->header.kind = key->kind;
    e->out = out;
    e->is_index = is_index;
    e->failure = driver->begin(e, key);
    return e;
}

encryptor *encryptor_new(const cipher_key *key, sink out)
{
    return start(key, out, false);
}

encryptor *encryptor_for_index(const cipher_key *key, sink out)
{
    return start(key, out, true);
}

static err *write_header_once(encryptor *e)
{
    if (e->failure)
        return key_failure_copy(e->failure);
    if (e->has_begun)
        return NULL;
    e->has_begun = true;
    return sink_write(e->out, e->header.bytes, e->header.length);
}

static err *encrypt_next(void *context, const void *data, size_t length)
{
    encryptor *e = context;
    TRY(write_header_once(e));
    return drivers[e->header.kind]->encrypt(e, (wire){data, length});
}

sink encryptor_sink(encryptor *e)
{
    return (sink){encrypt_next, e};
}

err *encryptor_finish(encryptor *e)
{
    TRY(write_header_once(e));
    return drivers[e->header.kind]->finish_encrypting(e);
}

void encryptor_free(encryptor *e)
{
    if (!e)
        return;
    if (drivers[e->header.kind]->release_encryptor)
        drivers[e->header.kind]->release_encryptor(e);
    err_free(e->failure);
    free(e);
}

err *decryptor_open(const cipher_opening *opening, sink plain, decryptor **out)
{
    *out = NULL;
    for (cipher_kind kind = CIPHER_LIBSODIUM; kind < CIPHER_KINDS && !*out; kind++) {
        TRY(drivers[kind]->open(opening, out));
        if (*out) {
            (*out)->kind = kind;
            (*out)->out = plain;
        }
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
    return drivers[d->kind]->decrypt(d, (wire){data, length});
}

sink decryptor_sink(decryptor *d)
{
    return (sink){decrypt_next, d};
}

err *decryptor_finish(decryptor *d)
{
    return drivers[d->kind]->finish_decrypting(d);
}

void decryptor_free(decryptor *d)
{
    if (d && drivers[d->kind]->release_decryptor)
        drivers[d->kind]->release_decryptor(d);
    free(d);
}

bool cipher_can_be_entered(cipher_kind kind)
{
    return kind >= CIPHER_LIBSODIUM && kind < CIPHER_KINDS && drivers[kind]->open_span;
}

cipher_header encryptor_header(const encryptor *e)
{
    return e->header;
}

uint64_t encryptor_nonce(const encryptor *e)
{
    return drivers[e->header.kind]->nonce(e);
}

uint64_t cipher_stored_size(const cipher_header *header, uint64_t plain_size)
{
    return header->length + drivers[header->kind]->body_size(plain_size);
}

static size_t header_within(const cipher_excerpt *excerpt)
{
    return excerpt->plain.offset == 0 ? excerpt->header->length : 0;
}

cipher_span cipher_stored_span(const cipher_excerpt *excerpt)
{
    cipher_span body = drivers[excerpt->header->kind]->body_span(excerpt);
    size_t included = header_within(excerpt);
    return (cipher_span){excerpt->header->length - included + body.offset, included + body.length};
}

err *cipher_open_span(const keyring *ring, const cipher_excerpt *excerpt, uint8_t *stored)
{
    size_t included = header_within(excerpt), length = cipher_stored_span(excerpt).length - included;
    /* We decrypt with the noted header. WAL-G uses the one in the object, so that must be intact too. */
    if (memcmp(stored, excerpt->header->bytes, included) != 0)
        return err_new(ERR_CORRUPT, "the encrypted data has a damaged header");
    if (included)
        memmove(stored, stored + included, length);
    return drivers[excerpt->header->kind]->open_span(ring, excerpt, stored, length);
}
