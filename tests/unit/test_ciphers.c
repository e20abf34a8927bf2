/* Every cipher at the edges of its pieces: read whole, entered anywhere, and damaged anywhere. */
#include "storage/crypto/note.h"
#include "tests/unit/helpers.h"
#include "tests/unit/keyrings.h"

#define PIECE (64 * KIB)

static keyring rings[3];

typedef struct {
    const keyring *ring;
    buf plain, stored;
    cipher_excerpt halves[2];
    cipher_header header;
} sample;

/* `cut` is where its second frame begins. */
static void make_sample(sample *s, const keyring *ring, size_t length, size_t cut, uint64_t *seed)
{
    *s = (sample){ring};
    append_noise(&s->plain, length, seed);
    collector into = {&s->stored, SIZE_MAX};
    encryptor *e = encryptor_new(keyring_writer(ring), collector_sink(&into));
    for (size_t i = 0; i < 2; i++) {
        cipher_span span = {i ? cut : 0, i ? length - cut : cut};
        s->halves[i] =
            (cipher_excerpt){&s->header, keyring_writer_id(ring), length, span, encryptor_nonce(e)};
        assert_ok(feed_in_pieces(encryptor_sink(e), &(buf){s->plain.data + span.offset, span.length},
                                 3 * PIECE, seed));
    }
    assert_ok(encryptor_finish(e));
    s->header = encryptor_header(e);
    encryptor_free(e);
    assert_int_equal(s->stored.length, cipher_stored_size(&s->header, length));
}

static void sample_free(sample *s)
{
    buf_free(&s->plain);
    buf_free(&s->stored);
}

/* It must fail, or give the plain bytes. */
static bool reads_whole(const sample *s, size_t largest_write, uint64_t *seed)
{
    AUTO_BUF buf back = {0};
    collector into = {&back, SIZE_MAX};
    decryptor *d = NULL;
    bool is_read =
        err_succeeded(decryptor_open(&(cipher_opening){s->ring, &s->stored}, collector_sink(&into), &d)) &&
        d && err_succeeded(feed_in_pieces(decryptor_sink(d), &s->stored, largest_write, seed)) &&
        err_succeeded(decryptor_finish(d));
    decryptor_free(d);
    assert_true(!is_read ||
                (back.length == s->plain.length && !memcmp(back.data, s->plain.data, back.length)));
    return is_read;
}

static bool enters(const sample *s, const cipher_excerpt *x)
{
    cipher_span span = cipher_stored_span(x);
    assert_true(span.offset + span.length <= s->stored.length);
    AUTO_FREE uint8_t *bytes = memcpy(mem_alloc(span.length), s->stored.data + span.offset, span.length);
    return err_succeeded(cipher_open_span(s->ring, x, bytes)) &&
           memcmp(bytes, s->plain.data + x->plain.offset, x->plain.length) == 0;
}

TEST(every_length_near_an_edge_reads_back)
{
    uint64_t seed = 1;
    for (const keyring *ring = rings; ring < rings + COUNT_OF(rings); ring++) {
        for (size_t length = 2; length < 2 * PIECE + 3; length += length % PIECE == 40 ? PIECE - 100 : 1) {
            sample s;
            size_t cut =
                draw(&seed, 2) ? 1 + draw(&seed, length - 1) : length - 1 - draw(&seed, MIN(length - 1, 60));
            make_sample(&s, ring, length, cut, &seed);
            assert_true(reads_whole(&s, length < 50 ? 3 : 2 * PIECE, &seed));
            assert_true(enters(&s, &s.halves[0]) && enters(&s, &s.halves[1]));
            sample_free(&s);
        }
    }
}

static void damage_at(sample *s, size_t at, uint64_t *seed)
{
    char bit = (char)(1 << draw(seed, 8));
    s->stored.data[at] ^= bit;
    /* A few bits of OpenPGP's wrapped key mean nothing. */
    assert_true(!reads_whole(s, PIECE, seed) || (s->header.kind == CIPHER_OPENPGP && at < s->header.length));
    assert_false(enters(s, &s->halves[0]) && enters(s, &s->halves[1]));
    s->stored.data[at] ^= bit;

    size_t length = s->stored.length;
    s->stored.length = at;
    assert_false(reads_whole(s, PIECE, seed));
    s->stored.length = length;
}

TEST(no_damage_and_no_cut_passes)
{
    uint64_t seed = 2;
    for (const keyring *ring = rings; ring < rings + COUNT_OF(rings); ring++) {
        sample s;
        make_sample(&s, ring, PIECE + 100, PIECE - 6, &seed);
        for (size_t at = 0; at < s.stored.length; at += at < 250 || at >= PIECE ? 1 : MIN(5000, PIECE - at))
            damage_at(&s, at, &seed);
        buf_putc(&s.stored, 0);
        assert_false(reads_whole(&s, PIECE, &seed));
        sample_free(&s);
    }
}

static bool has_note(const keyring *ring, const buf *stored, uint64_t *seed)
{
    AUTO_NOTE cipher_note note = {0};
    bool found = false;
    note_reader *r = note_reader_new(ring);
    err *e = feed_in_pieces(note_reader_sink(r), stored, 3 * PIECE, seed);
    err_free(e ? e : note_reader_finish(r, &note, &found));
    note_reader_free(r);
    assert_true(!found ||
                (digest_equal(note.content, (digest){1, 2}) && !strcmp(note.text.data, "readable")));
    return found;
}

TEST(a_note_needs_the_public_key_and_a_sound_message)
{
    uint64_t seed = 3;
    keyring other = new_pgp_keyring();
    for (size_t length = PIECE - 140; length < 11 * PIECE; length += length < PIECE ? 3 : 5 * PIECE) {
        sample s = {&rings[1]};
        collector into = {&s.stored, SIZE_MAX};
        encryptor *e = encryptor_new(keyring_writer(s.ring), collector_sink(&into));
        append_noise(&s.plain, length, &seed);
        encryptor_note(e)->content = (digest){1, 2};
        buf_puts(&encryptor_note(e)->text, "readable");
        assert_ok(sink_write(encryptor_sink(e), s.plain.data, length));
        assert_ok(encryptor_finish(e));
        encryptor_free(e);
        assert_true(reads_whole(&s, PIECE, &seed) && has_note(s.ring, &s.stored, &seed));
        assert_false(has_note(&other, &s.stored, &seed));
        /* Anywhere but in the seal, or in a length within it. */
        s.stored.data[s.stored.length - 28 - draw(&seed, length % 2 ? 100 : length)] ^= 1;
        assert_false(has_note(s.ring, &s.stored, &seed));
        sample_free(&s);
    }
    keyring_free(&other);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_length_near_an_edge_reads_back),
        cmocka_unit_test(no_damage_and_no_cut_passes),
        cmocka_unit_test(a_note_needs_the_public_key_and_a_sound_message),
    };
    rings[0] = keyring_of((keyring_config){.key = "a key of at least twenty-five characters"});
    rings[1] = new_pgp_keyring();
    rings[2] = new_kms_keyring();
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    for (size_t i = 0; i < COUNT_OF(rings); i++)
        keyring_free(&rings[i]);
    return failed;
}
