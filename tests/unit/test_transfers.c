/* What is compressed or uploaded comes back equal at every size, or fails. */
#include "tests/unit/helpers.h"

#include "storage/codecs/codec.h"
#include "storage/download.h"
#include "storage/upload.h"

static void assert_same(const buf *actual, const buf *expected)
{
    assert_int_equal(actual->length, expected->length);
    assert_true(memcmp(buf_text(actual), buf_text(expected), expected->length) == 0);
}

static void encode(const buf *plain, buf *packed, uint64_t *seed)
{
    collector into = {packed, SIZE_MAX};
    encoder *e = encoder_new(CODEC_ZSTD, 1, plain->length, collector_sink(&into));
    assert_ok(feed_in_pieces(encoder_sink(e), plain, 400 * KIB, seed));
    assert_ok(encoder_finish(e));
    encoder_free(e);
}

static err *decode(const buf *packed, buf *plain, uint64_t *seed)
{
    collector into = {plain, SIZE_MAX};
    decoder *d = decoder_new(CODEC_ZSTD, collector_sink(&into));
    err *e = feed_in_pieces(decoder_sink(d), packed, 1 + draw(seed, 300 * KIB), seed);
    e = e ? e : decoder_finish(d);
    decoder_free(d);
    return e;
}

TEST(streams_and_frames_decode_to_what_was_encoded)
{
    const size_t sizes[] = {0, 1, 128 * KIB, 256 * KIB - 1, 256 * KIB, 256 * KIB + 1, MIB, 3 * MIB + 5};
    uint64_t seed = 1;
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        AUTO_BUF buf plain = {0};
        AUTO_BUF buf packed = {0};
        AUTO_BUF buf back = {0};
        append_noise(&plain, sizes[i / 2], &seed);
        if (i % 2)
            memset(plain.data, 0, plain.length);
        encode(&plain, &packed, &seed);
        assert_ok(frame_unpack(LONE_ZSTD_FRAME, packed.data, packed.length, buf_extend(&back, plain.length),
                               plain.length));
        assert_same(&back, &plain);
        assert_fails(ERR_CORRUPT,
                     frame_unpack(LONE_ZSTD_FRAME, packed.data, packed.length, back.data, plain.length + 1));

        AUTO_FREE void *frame = NULL;
        size_t frame_length = 0;
        assert_ok(frame_pack(LONE_ZSTD_FRAME, 1, plain.data, plain.length, &frame, &frame_length));
        buf_append(&packed, frame, frame_length);
        buf_append(&plain, back.data, back.length);
        buf_truncate(&back, 0);
        assert_ok(decode(&packed, &back, &seed));
        assert_same(&back, &plain);
    }
}

TEST(a_cut_or_flipped_frame_never_decodes_to_other_bytes)
{
    uint64_t seed = 2;
    AUTO_BUF buf plain = {0};
    AUTO_BUF buf packed = {0};
    append_noise(&plain, 200, &seed);
    memset(buf_extend(&plain, 5000), 'x', 5000);
    encode(&plain, &packed, &seed);
    for (size_t at = 0; at < packed.length; at++) {
        AUTO_BUF buf back = {0};
        assert_fails(ERR_CORRUPT, decode(&(buf){packed.data, at}, &back, &seed));
        buf_truncate(&back, 0);
        packed.data[at] ^= (char)(1 << at % 8);
        err *e = decode(&packed, &back, &seed);
        packed.data[at] ^= (char)(1 << at % 8);
        if (!e)
            assert_same(&back, &plain);
        assert_ok(err_ignore(ERR_CORRUPT, e));
    }
}

typedef struct {
    store_config config;
    store *store;
    engine *engine;
    uint64_t seed;
    buf noise;
} rig;

static void rig_open(rig *r, const char *directory)
{
    *r = (rig){.config = {.location = directory}, .seed = 3};
    r->engine = engine_new(&(engine_config){.memory = ENGINE_MIN_MEMORY});
    assert_ok(store_open(&r->config, &r->store));
    append_noise(&r->noise, 17 * MIB, &r->seed);
}

static void rig_close(rig *r)
{
    assert_true(budget_try_take(r->engine->memory, ENGINE_MIN_MEMORY));
    engine_free(r->engine);
    store_close(r->store);
    buf_free(&r->noise);
}

static err *give_or_copy(void *u, const void *data, size_t length)
{
    if (length % 2)
        return sink_write(upload_sink(u), data, length);
    return upload_give(u, memcpy(mem_alloc(length), data, length), length);
}

static err *send_noise(rig *r, const char *key, size_t length, err *outcome)
{
    task_group group;
    group_begin(&group);
    upload *u = upload_new(r->engine, r->store, &group, key, length);
    err *e = feed_in_pieces((sink){give_or_copy, u}, &(buf){r->noise.data, length}, 2 * MIB, &r->seed);
    return group_end(&group, upload_end(u, err_first(e, outcome)));
}

static void assert_holds_noise(rig *r, const char *key, size_t length)
{
    AUTO_BUF buf back = {0};
    assert_ok(download_object(r->engine, r->store, key, collector_sink(&(collector){&back, SIZE_MAX})));
    assert_same(&back, &(buf){r->noise.data, length});
}

TEST(objects_come_back_at_the_edges_of_parts_and_ranges)
{
    const size_t sizes[] = {0, 1, 5 * MIB, 5 * MIB + 1, 8 * MIB, 8 * MIB + 1, 10 * MIB, 17 * MIB - 1};
    rig r;
    rig_open(&r, *state);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assert_ok(send_noise(&r, "key", sizes[i], NULL));
        assert_holds_noise(&r, "key", sizes[i]);
        /* A download needs no memory to make progress. */
        assert_true(budget_try_take(r.engine->memory, ENGINE_MIN_MEMORY));
        assert_holds_noise(&r, "key", sizes[i]);
        budget_return(r.engine->memory, ENGINE_MIN_MEMORY);
        assert_ok(store_remove_one(r.store, "key"));
    }
    rig_close(&r);
}

TEST(a_failed_upload_creates_nothing_and_replaces_nothing)
{
    rig r;
    rig_open(&r, *state);
    assert_ok(send_noise(&r, "taken", 7, NULL));
    for (size_t length = 0; length <= 12 * MIB; length += 4 * MIB) {
        assert_fails(ERR_CORRUPT, send_noise(&r, "new", length, err_new(ERR_CORRUPT, "the source is bad")));
        assert_fails(ERR_CONFLICT, send_noise(&r, "taken", length, NULL));
    }
    AUTO_STRINGS strings names = {0};
    assert_ok(dir_list(*state, &names));
    assert_owned_equal(strings_join(&names, " "), "taken");
    assert_holds_noise(&r, "taken", 7);
    rig_close(&r);
}

static err *remove_source(void *r, const void *data, size_t length)
{
    (void)data, (void)length;
    return store_remove_one(((rig *)r)->store, "key");
}

TEST(a_download_fails_with_its_sink_or_when_its_object_changes)
{
    rig r;
    rig_open(&r, *state);
    AUTO_BUF buf back = {0};
    char range[4];
    assert_ok(send_noise(&r, "key", 17 * MIB, NULL));
    assert_fails(ERR_CORRUPT, download_range(r.store, "key", 16 * MIB, 0, sizeof range, range));
    assert_fails(ERR_CORRUPT, download_range(r.store, "key", 17 * MIB, 17 * MIB - 1, sizeof range, range));
    assert_fails(ERR_CORRUPT,
                 download_object(r.engine, r.store, "key", collector_sink(&(collector){&back, MIB})));

    /* Only an object that was never there is absent. */
    assert_true(budget_try_take(r.engine->memory, ENGINE_MIN_MEMORY));
    assert_fails(ERR_CORRUPT, download_object(r.engine, r.store, "key", (sink){remove_source, &r}));
    assert_fails(ERR_NOT_FOUND, download_object(r.engine, r.store, "key", (sink){remove_source, &r}));
    budget_return(r.engine->memory, ENGINE_MIN_MEMORY);
    rig_close(&r);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(streams_and_frames_decode_to_what_was_encoded),
        scratch_test(a_cut_or_flipped_frame_never_decodes_to_other_bytes),
        scratch_test(objects_come_back_at_the_edges_of_parts_and_ranges),
        scratch_test(a_failed_upload_creates_nothing_and_replaces_nothing),
        scratch_test(a_download_fails_with_its_sink_or_when_its_object_changes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
