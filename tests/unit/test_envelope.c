/* Every codec, with and without encryption, as a stream and as frames. */
#include "storage/envelope.h"
#include "tests/unit/helpers.h"

#define CIPHER_CHUNK 8192
#define CHUNK_OVERHEAD 17
#define KEY "a key of at least twenty-five characters"

static keyring ring_of(const char *key)
{
    keyring ring;
    assert_ok(keyring_load(&(keyring_config){.key = key}, &ring));
    return ring;
}

/* Noise, zeros, and English, for which brotli has a dictionary. */
static void append_sample(buf *out, size_t length, uint64_t *seed)
{
    size_t end = out->length + length;
    while (out->length < end) {
        size_t run = 1 + draw(seed, 3000);
        if (draw(seed, 3) == 0)
            append_noise(out, run, seed);
        else if (draw(seed, 2) == 0)
            memset(buf_extend(out, run), 0, run);
        else
            buf_printf(out, "the government of %u published additional information", (unsigned)run);
    }
    buf_truncate(out, end);
}

static err *unwrap_in_pieces(envelope form, const buf *stored, buf *out, uint64_t *seed)
{
    collector into = {out, SIZE_MAX};
    unwrapper *u = unwrapper_new(form, collector_sink(&into));
    buf_truncate(out, 0);
    err *e = feed_in_pieces(unwrapper_sink(u), stored, 20000, seed);
    if (!e)
        e = unwrapper_finish(u);
    unwrapper_free(u);
    return e;
}

static void assert_same(const buf *a, const buf *b)
{
    assert_int_equal(a->length, b->length);
    assert_memory_equal(buf_text(a), buf_text(b), a->length);
}

TEST(streams_read_back_and_cuts_are_noticed)
{
    static const size_t lengths[] = {0,         1,     CIPHER_CHUNK - 1, CIPHER_CHUNK, 2 * CIPHER_CHUNK,
                                     256 * KIB, 700001};
    keyring rings[] = {{{0}}, ring_of(KEY)};
    uint64_t seed = 1;
    for (codec c = 0; c <= CODEC_NONE; c++) {
        for (size_t i = 0; i < 2 * COUNT_OF(lengths); i++) {
            envelope form = {c, 1, &rings[i % 2]};
            AUTO_BUF buf plain = {0};
            AUTO_BUF buf stored = {0};
            AUTO_BUF buf back = {0};
            append_sample(&plain, lengths[i / 2], &seed);
            assert_ok(wrap_bytes(form, buf_text(&plain), plain.length, &stored));
            assert_ok(unwrap_in_pieces(form, &stored, &back, &seed));
            assert_same(&plain, &back);
            if (c == CODEC_NONE && i % 2)
                assert_int_equal(stored.length,
                                 cipher_stored_size(&(cipher_header){CIPHER_LIBSODIUM, 24}, plain.length));
            if (plain.length < 2 * CIPHER_CHUNK || (c == CODEC_NONE && i % 2 == 0))
                continue;
            buf_truncate(&stored, stored.length - (i % 2 ? CHUNK_OVERHEAD : 1));
            err *e = unwrap_in_pieces(form, &stored, &back, &seed);
            assert_true(err_is(e, ERR_CORRUPT) || err_is(e, ERR_KEY));
            err_free(e);
        }
    }
    keyring_free(&rings[1]);
}

TEST(another_key_is_no_codec_error)
{
    keyring right = ring_of(KEY), wrong = ring_of("another " KEY);
    uint64_t seed = 2;
    AUTO_BUF buf stored = {0};
    AUTO_BUF buf back = {0};
    assert_ok(wrap_bytes((envelope){CODEC_LZ4, 1, &right}, "text", 4, &stored));
    assert_fails(ERR_KEY, unwrap_in_pieces((envelope){CODEC_LZ4, 1, &wrong}, &stored, &back, &seed));
    assert_fails(ERR_KEY, unwrap_in_pieces((envelope){CODEC_LZ4, 1, &(keyring){{0}}}, &stored, &back, &seed));
    keyring_free(&right);
    keyring_free(&wrong);
}

typedef struct {
    frame_place place;
    size_t length;
    cipher_span packed;
    uint64_t nonce;
} noted_frame;

static void check_frames(codec c, const keyring *ring, uint64_t seed)
{
    noted_frame frames[12];
    AUTO_BUF buf plain = {0};
    AUTO_BUF buf stored = {0};
    AUTO_BUF buf back = {0};
    collector into = {&stored, SIZE_MAX};
    encryptor *e = encryptor_new(keyring_writer(ring), collector_sink(&into));
    for (size_t i = 0, position = 0; i < COUNT_OF(frames); position += frames[i++].packed.length) {
        noted_frame *f = &frames[i];
        AUTO_FREE void *block = NULL;
        *f = (noted_frame){{c, plain.length, i + 1 == COUNT_OF(frames)},
                           256 + draw(&seed, i % 2 ? 200000 : 9000),
                           {position},
                           encryptor_nonce(e)};
        append_sample(&plain, f->length, &seed);
        assert_ok(
            frame_pack(f->place, 1, plain.data + f->place.offset, f->length, &block, &f->packed.length));
        assert_ok(sink_write(encryptor_sink(e), block, f->packed.length));
    }
    assert_ok(encryptor_finish(e));
    cipher_header header = encryptor_header(e);
    encryptor_free(e);
    assert_ok(unwrap_in_pieces((envelope){c, 1, ring}, &stored, &back, &seed));
    assert_same(&plain, &back);

    const noted_frame *last = &frames[COUNT_OF(frames) - 1];
    for (const noted_frame *f = frames + COUNT_OF(frames); f-- > frames;) {
        cipher_excerpt excerpt = {&header, keyring_writer_id(ring), last->packed.offset + last->packed.length,
                                  f->packed, f->nonce};
        cipher_span span = cipher_stored_span(&excerpt);
        AUTO_FREE uint8_t *bytes = memcpy(mem_alloc(span.length), stored.data + span.offset, span.length);
        assert_ok(cipher_open_span(ring, &excerpt, bytes));
        assert_ok(frame_unpack(f->place, bytes, f->packed.length, back.data, f->length));
        assert_memory_equal(back.data, plain.data + f->place.offset, f->length);
        memcpy(bytes, stored.data + span.offset, span.length);
        excerpt.nonce++;
        assert_fails(ERR_CORRUPT, cipher_open_span(ring, &excerpt, bytes));
    }
}

TEST(frames_form_a_stream_and_read_back_alone)
{
    keyring ring = ring_of(KEY);
    for (codec c = 0; c < CODEC_COUNT; c++)
        for (uint64_t seed = 0; seed < 10 && codec_has_frames(c); seed++)
            check_frames(c, &ring, seed);
    keyring_free(&ring);
}

TEST(brotlis_widest_window_is_no_bomb)
{
    /* A window of 16 MiB, one uncompressed block of 8 MiB, and then the last block. */
    uint32_t opening = 0xF | 2 << 5 | (uint32_t)(8 * MIB - 1) << 7 | 1u << 31;
    keyring none = {0};
    uint64_t seed = 1;
    AUTO_BUF buf plain = {0};
    AUTO_BUF buf stored = {0};
    AUTO_BUF buf back = {0};
    append_noise(&plain, 8 * MIB, &seed);
    buf_append(&stored, &opening, sizeof opening);
    buf_append(&stored, plain.data, plain.length);
    buf_putc(&stored, 3);
    envelope form = {CODEC_BROTLI, 1, &none};
    assert_ok(unwrap_bytes(form, &stored, collector_sink(&(collector){&back, SIZE_MAX})));
    assert_same(&plain, &back);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(streams_read_back_and_cuts_are_noticed),
        cmocka_unit_test(another_key_is_no_codec_error),
        cmocka_unit_test(frames_form_a_stream_and_read_back_alone),
        cmocka_unit_test(brotlis_widest_window_is_no_bomb),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
