/*
 * Neither an object's key nor its metadata says whether it is encrypted. So a reader holds back the first
 * bytes and tries each cipher on them. If none knows them, it is decoded as plain data, unless it lacks its
 * codec's magic number.
 *
 * A wrong key must be reported as ERR_KEY and not as damage, which would be recorded in the archive. In a
 * codec with no magic number, a failure within the first TELLING_BYTES of content is therefore blamed on the
 * key.
 */
#include "storage/envelope.h"

#include "base/mem.h"
#include "storage/crypto/key_ids.h"
#include "storage/crypto/note.h"

/* The size of a tar header, which is enough for a reader to tell content from noise. */
#define TELLING_BYTES 512

struct wrapper {
    encoder *encoder;
    encryptor *encryptor; /* NULL without a key */
    sink compressed;
};

wrapper *wrapper_new(envelope form, uint64_t length, sink out)
{
    const cipher_key *key = keyring_writer(form.keys);
    wrapper *w = NEW(wrapper);
    if (key)
        w->encryptor = form.is_index ? encryptor_for_index(key, out) : encryptor_new(key, out);
    w->compressed = key ? encryptor_sink(w->encryptor) : out;
    w->encoder = encoder_new(form.codec, form.level, length, w->compressed);
    return w;
}

encoder *wrapper_encoder(wrapper *w)
{
    return w->encoder;
}

encryptor *wrapper_encryptor(wrapper *w)
{
    return w->encryptor;
}

sink wrapper_sink(wrapper *w)
{
    return encoder_sink(w->encoder);
}

err *wrapper_finish(wrapper *w, const buf *trailer)
{
    TRY(encoder_finish(w->encoder));
    if (trailer && trailer->length > 0) {
        TRY(sink_write(w->compressed, trailer->data, trailer->length));
        if (encryptor_note(w->encryptor))
            buf_append(&encryptor_note(w->encryptor)->text, trailer->data, trailer->length);
    }
    return w->encryptor ? encryptor_finish(w->encryptor) : NULL;
}

void wrapper_free(wrapper *w)
{
    if (!w)
        return;
    encoder_free(w->encoder);
    encryptor_free(w->encryptor);
    free(w);
}

err *wrap_bytes(envelope form, const void *data, size_t length, buf *out)
{
    collector into = {out, SIZE_MAX};
    wrapper *w = wrapper_new(form, length, collector_sink(&into));
    err *e = sink_write(wrapper_sink(w), data, length);
    if (!e)
        e = wrapper_finish(w, NULL);
    wrapper_free(w);
    return e;
}

struct unwrapper {
    envelope form;
    buf opening;
    bool is_open;
    err *doubt;           /* why it could not be opened, if it is encrypted after all */
    err *refusal;         /* why it could not be opened */
    decryptor *decryptor; /* NULL if it is not encrypted */
    decoder *decoder;
    sink out;
    size_t unproven; /* bytes that `out` has yet to accept before the content is known to be plain */
};

static err *pass_on(void *context, const void *data, size_t length)
{
    unwrapper *u = context;
    size_t first = MIN(length, u->unproven);
    if (first > 0)
        TRY(sink_write(u->out, data, first));
    u->unproven -= first;
    return length > first ? sink_write(u->out, (const char *)data + first, length - first) : NULL;
}

unwrapper *unwrapper_new(envelope form, sink out)
{
    unwrapper *u = NEW(unwrapper);
    *u = (unwrapper){form, .decoder = decoder_new(form.codec, (sink){pass_on, u}), .out = out,
                     .unproven = TELLING_BYTES};
    return u;
}

static bool may_be_encrypted(const buf *opening)
{
    return opening->length >= CIPHER_SMALLEST_OBJECT;
}

/*
 * Turns early damage into ERR_KEY. An error with a hint comes from a reader that has understood the content.
 */
static err *explain(const unwrapper *u, err *e)
{
    if (!err_is(e, ERR_CORRUPT) || err_advice(e) || u->decryptor || u->unproven == 0 ||
        codec_has_magic(u->form.codec) || !may_be_encrypted(&u->opening))
        return e;
    err_free(e);
    return u->doubt ? key_failure_copy(u->doubt) : keyring_refusal(u->form.keys, true);
}

static err *forward(unwrapper *u, const void *data, size_t length)
{
    if (u->refusal)
        return key_failure_copy(u->refusal);
    return explain(
        u, sink_write(u->decryptor ? decryptor_sink(u->decryptor) : decoder_sink(u->decoder), data, length));
}

/* `*out` is NULL for an object that is taken to be plain. */
static err *choose_decryptor(envelope form, const buf *opening, sink plain, decryptor **out)
{
    bool may_be_plain = codec_recognises(form.codec, opening->data, opening->length);
    TRY(decryptor_open(
        &(cipher_opening){form.keys, opening, may_be_plain && codec_has_magic(form.codec), form.is_index},
        plain, out));
    return *out || may_be_plain || !may_be_encrypted(opening) ? NULL : keyring_refusal(form.keys, true);
}

static err *open_envelope(unwrapper *u)
{
    u->is_open = true;
    u->refusal = choose_decryptor(u->form, &u->opening, decoder_sink(u->decoder), &u->decryptor);
    if (err_is(u->refusal, ERR_KEY) && !key_failure_is_certain(u->refusal) &&
        !codec_has_magic(u->form.codec)) {
        u->doubt = u->refusal;
        u->refusal = NULL;
    }
    return forward(u, buf_text(&u->opening), u->opening.length);
}

static err *unwrap_next(void *context, const void *data, size_t length)
{
    unwrapper *u = context;
    size_t held = u->is_open ? 0 : MIN(length, CIPHER_OPENING_SIZE - u->opening.length);
    if (held > 0) {
        buf_append(&u->opening, data, held);
        if (u->opening.length == CIPHER_OPENING_SIZE)
            TRY(open_envelope(u));
    }
    return length > held ? forward(u, (const char *)data + held, length - held) : NULL;
}

sink unwrapper_sink(unwrapper *u)
{
    return (sink){unwrap_next, u};
}

err *unwrapper_finish(unwrapper *u)
{
    if (!u->is_open)
        TRY(open_envelope(u));
    if (u->refusal)
        return key_failure_copy(u->refusal);
    if (u->decryptor)
        TRY(decryptor_finish(u->decryptor));
    return explain(u, decoder_finish(u->decoder));
}

uint64_t unwrapper_key_id(const unwrapper *u)
{
    return u->decryptor ? decryptor_key_id(u->decryptor) : 0;
}

void unwrapper_free(unwrapper *u)
{
    if (!u)
        return;
    buf_free(&u->opening);
    err_free(u->refusal);
    err_free(u->doubt);
    decryptor_free(u->decryptor);
    decoder_free(u->decoder);
    free(u);
}

err *unwrap_bytes(envelope form, const buf *stored, sink out)
{
    unwrapper *u = unwrapper_new(form, out);
    err *e = sink_write(unwrapper_sink(u), buf_text(stored), stored->length);
    if (!e)
        e = unwrapper_finish(u);
    unwrapper_free(u);
    return e;
}

err *unwrap_cipher(envelope form, buf *stored)
{
    AUTO_BUF buf plain = {0};
    collector into = {&plain, SIZE_MAX};
    decryptor *d = NULL;
    TRY(choose_decryptor(form, stored, collector_sink(&into), &d));
    if (!d)
        return NULL;
    err *e = sink_write(decryptor_sink(d), stored->data, stored->length);
    if (!e)
        e = decryptor_finish(d);
    decryptor_free(d);
    buf_truncate(stored, 0);
    buf_append(stored, buf_text(&plain), plain.length);
    return e;
}
