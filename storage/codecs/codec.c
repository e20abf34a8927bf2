#include "storage/codecs/codec.h"

#include "base/mem.h"
#include "base/text.h"
#include "storage/codecs/driver.h"

/* No codec doubles its input, and none gathers more than lz4's block of 4 MiB before it yields a byte. */
#define MOST_IDLE_INPUT (5 * MIB)
/* Brotli would take up to its window of 16 MiB, but yields what it has when the input runs out. */
#define MOST_INPUT_AT_ONCE MIB

static const codec_driver *const drivers[CODEC_COUNT] = {
    [CODEC_ZSTD] = &zstd_driver, [CODEC_LZ4] = &lz4_driver,    [CODEC_BROTLI] = &brotli_driver,
    [CODEC_LZMA] = &lzma_driver, [CODEC_NONE] = &plain_driver, [CODEC_GZIP] = &gzip_driver,
    [CODEC_LZO] = &lzo_driver};

const char *codec_name(codec c)
{
    return drivers[c]->name;
}

const char *codec_extension(codec c)
{
    return drivers[c]->extension;
}

codec codec_named(const char *name)
{
    for (codec c = 0; c < CODEC_COUNT; c++)
        if (text_equal(name, drivers[c]->name))
            return c;
    return CODEC_ZSTD;
}

codec codec_of_key(const char *key)
{
    for (codec c = 0; c < CODEC_COUNT; c++)
        if (c != CODEC_NONE && text_ends_with(key, drivers[c]->extension))
            return c;
    return CODEC_NONE;
}

bool codec_has_magic(codec c)
{
    return drivers[c]->magic_length > 0;
}

bool codec_recognises(codec c, const void *opening, size_t length)
{
    size_t wrong = 0;
    for (size_t i = 0; i < MIN(length, drivers[c]->magic_length); i++)
        wrong += ((const char *)opening)[i] != drivers[c]->magic[i];
    return wrong <= 1;
}

#define MAX_THREADS 4

struct encoder {
    const codec_driver *driver;
    void *state;
    sink out;
    uint8_t output[CODEC_OUTPUT];
};

encoder *encoder_new(codec c, int level, uint64_t length, sink out)
{
    encoder *e = mem_alloc(sizeof *e);
    e->driver = drivers[c];
    e->state = e->driver->encoder_new ? mem_required(e->driver->encoder_new(level, length)) : NULL;
    e->out = out;
    return e;
}

void encoder_use_threads(encoder *e, unsigned threads)
{
    if (e->driver->use_threads)
        e->driver->use_threads(e->state, MIN(threads, MAX_THREADS));
}

static err *encode(encoder *e, codec_step step)
{
    while (step.in_left > 0 || (step.finishing && !step.ended)) {
        step.out = e->output;
        step.out_left = sizeof e->output;
        TRY(e->driver->encode(e->state, &step));
        if (step.out > e->output)
            TRY(sink_write(e->out, e->output, (size_t)(step.out - e->output)));
    }
    return NULL;
}

static err *encoder_write(void *context, const void *data, size_t length)
{
    return encode(context, (codec_step){data, length});
}

sink encoder_sink(encoder *e)
{
    return (sink){encoder_write, e};
}

err *encoder_finish(encoder *e)
{
    return encode(e, (codec_step){(const uint8_t *)"", .finishing = true});
}

void encoder_free(encoder *e)
{
    if (e && e->state)
        e->driver->encoder_free(e->state);
    free(e);
}

struct decoder {
    const codec_driver *driver;
    void *state;
    sink out;
    bool may_end;
    uint64_t taken, given;
    uint8_t output[CODEC_OUTPUT];
};

decoder *decoder_new(codec c, sink out)
{
    decoder *d = mem_alloc(sizeof *d);
    d->driver = drivers[c];
    d->state = d->driver->decoder_new ? mem_required(d->driver->decoder_new()) : NULL;
    d->out = out;
    d->may_end = c == CODEC_NONE;
    d->taken = d->given = 0;
    return d;
}

static err *decode(decoder *d, codec_step step)
{
    for (bool more = true; more;) {
        size_t before = step.in_left;
        step.out = d->output;
        step.out_left = sizeof d->output;
        TRY(d->driver->decode(d->state, &step));
        if (step.out > d->output)
            TRY(sink_write(d->out, d->output, (size_t)(step.out - d->output)));
        else if (before > 0 && step.in_left == before)
            return err_new(ERR_CORRUPT, "the %s data goes on after its end", d->driver->name);
        d->taken += before - step.in_left;
        d->given += (size_t)(step.out - d->output);
        if (d->taken > 2 * d->given + MOST_IDLE_INPUT)
            return err_new(ERR_CORRUPT, "the %s data goes on and on without content", d->driver->name);
        d->may_end = step.ended;
        more = step.in_left > 0 || (step.out_left == 0 && !step.ended);
    }
    return NULL;
}

static err *decoder_write(void *context, const void *data, size_t length)
{
    decoder *d = context;
    for (size_t at = 0; at < length; at += MOST_INPUT_AT_ONCE)
        TRY(decode(d, (codec_step){(const uint8_t *)data + at, MIN(length - at, MOST_INPUT_AT_ONCE)}));
    return NULL;
}

sink decoder_sink(decoder *d)
{
    return (sink){decoder_write, d};
}

err *decoder_finish(const decoder *d)
{
    return d->may_end ? NULL : err_new(ERR_CORRUPT, "the %s data is cut short", d->driver->name);
}

void decoder_free(decoder *d)
{
    if (d && d->state)
        d->driver->decoder_free(d->state);
    free(d);
}

bool codec_has_frames(codec c)
{
    return drivers[c]->pack != NULL;
}

err *frame_pack(frame_place place, int level, const void *data, size_t length, void **packed,
                size_t *packed_length)
{
    const codec_driver *driver = drivers[place.codec];
    *packed_length = driver->bound(length);
    void *block = mem_alloc(*packed_length);
    err *e = driver->pack(place, level, data, length, block, packed_length);
    if (e)
        free(block);
    else
        *packed = mem_resize(block, *packed_length);
    return e;
}

err *frame_unpack(frame_place place, const void *packed, size_t packed_length, void *into, size_t length)
{
    size_t got = length;
    TRY(drivers[place.codec]->unpack(place, packed, packed_length, into, &got));
    return got == length ? NULL : err_new(ERR_CORRUPT, "holds %zu bytes instead of %zu", got, length);
}
