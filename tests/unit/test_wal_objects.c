/* What reading the WAL folder asks of the store, and what its errors say. */
#include "tests/unit/helpers.h"

#include "archive/wal_objects.h"
#include "base/wire.h"
#include "storage/store_impl.h"
#include "wal/hooks/fetch.h"

#define NAME "000000010000000000000001"
#define SEGMENT USUAL_SEGMENT_SIZE
#define SYSTEM_ID 77

static archive_config config;
static const store_ops *real_ops;
static store_ops watching_ops;
static _Atomic uint64_t wal_reads, wal_bytes_asked;

static err *watch_read(store *s, const char *key, uint64_t offset, uint64_t length, sink out, uint64_t *size)
{
    if (strstr(key, WAL_FOLDER)) {
        wal_reads++;
        wal_bytes_asked += length;
    }
    return real_ops->read(s, key, offset, length, out, size);
}

static archive *open_watched(const char *location)
{
    archive *a = NULL;
    config = (archive_config){.store.location = location, .compression_level = 1};
    assert_ok(archive_open(&config, &a));
    real_ops = archive_store(a)->ops;
    watching_ops = *real_ops;
    watching_ops.read = watch_read;
    archive_store(a)->ops = &watching_ops;
    wal_reads = wal_bytes_asked = 0;
    return a;
}

/* A segment's header and noise, `length` bytes in all. */
static wal_object store_segment(archive *a, codec c, size_t length)
{
    AUTO_BUF buf bytes = {0};
    AUTO_BUF buf stored = {0};
    AUTO_FREE char *key = wal_object_key(NAME, c);
    uint64_t seed = 1;
    wire_put(&bytes, 0xD118, 2);
    wire_put(&bytes, WAL_PAGE_LONG_HEADER, 2);
    wire_put(&bytes, 1, 4);
    wire_put(&bytes, SEGMENT, 8);
    wire_put(&bytes, 0, 8);
    wire_put(&bytes, SYSTEM_ID, 8);
    wire_put(&bytes, SEGMENT, 4);
    wire_put(&bytes, USUAL_WAL_PAGE_SIZE, 4);
    append_noise(&bytes, length - bytes.length, &seed);
    assert_ok(wrap_bytes(archive_form_in(a, c), bytes.data, bytes.length, &stored));
    assert_ok(store_create_bytes(archive_store(a), key, stored.data, stored.length));
    wal_object object;
    assert_ok(wal_object_find(a, NAME, &object));
    return object;
}

TEST(a_header_takes_one_request_and_with_zstd_a_small_one)
{
    static const codec codecs[] = {CODEC_ZSTD, CODEC_LZ4, CODEC_BROTLI, CODEC_LZMA, CODEC_NONE};
    for (size_t i = 0; i < COUNT_OF(codecs); i++) {
        AUTO_FREE char *location = path_join(*state, codec_name(codecs[i]));
        archive *a = open_watched(location);
        wal_object object = store_segment(a, codecs[i], 300 * KIB);
        segment_header header;
        assert_ok(wal_object_header(a, &object, &header));
        assert_int_equal(header.system_id, SYSTEM_ID);
        assert_int_equal(archive_likely_codec(a), codecs[i]);
        assert_int_equal(wal_reads, 1);
        assert_true(codecs[i] != CODEC_ZSTD || wal_bytes_asked <= 132 * KIB);
        archive_close(a);
    }
}

TEST(a_header_that_is_not_there_is_an_error)
{
    archive *a = open_watched(*state);
    wal_object object;
    segment_header header;
    assert_ok(store_create_bytes(archive_store(a), WAL_FOLDER NAME ".zst", "\x28\xB5\x2F\xFD", 4));
    assert_ok(wal_object_find(a, NAME, &object));
    assert_fails(ERR_CORRUPT, wal_object_header(a, &object, &header));
    archive_close(a);
}

static void assert_names_the_object_once(err *e)
{
    assert_true(err_is(e, ERR_CORRUPT));
    const char *first = strstr(err_message(e), WAL_FOLDER NAME);
    assert_non_null(first);
    assert_null(strstr(first + 1, WAL_FOLDER NAME));
    err_free(e);
}

/* In the first range, in one that was downloaded ahead, and after the last. */
TEST(an_error_names_the_object_once_wherever_it_arises)
{
    static const size_t limits[] = {MIB, 8 * MIB + MIB / 2, SIZE_MAX};
    archive *a = open_watched(*state);
    store_segment(a, CODEC_ZSTD, 9 * MIB);
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        AUTO_BUF buf read = {0};
        assert_names_the_object_once(
            wal_object_read(a, NAME, collector_sink(&(collector){&read, limits[i]})));
    }
    archive_close(a);
}

TEST(a_missing_inherited_segment_is_asked_for_once)
{
    AUTO_FREE char *location = path_join(*state, "archive");
    AUTO_FREE char *destination = path_join(*state, "RECOVERYXLOG");
    archive *a = open_watched(location);
    history_span inherited = {1, 0, 4 * SEGMENT};
    branch_record record = {.name = "b", .inherited = {&inherited, 1, 1}, .backup = "base", .created = 1};
    assert_ok(archive_claim(a, (cluster_identity){SYSTEM_ID, SEGMENT}));
    assert_ok(branch_record_create(archive_store(a), &record));
    archive *branch = archive_open_branch(a, "b");
    bool found = true;
    assert_ok(wal_fetch(branch, &(fetch_request){NAME, destination}, &found));
    assert_false(found);
    assert_int_equal(wal_reads, 1);

    store_segment(a, CODEC_NONE, SEGMENT);
    assert_ok(wal_fetch(branch, &(fetch_request){NAME, destination}, &found));
    assert_true(found);
    archive_close(branch);
    archive_close(a);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_header_takes_one_request_and_with_zstd_a_small_one),
        scratch_test(a_header_that_is_not_there_is_an_error),
        scratch_test(an_error_names_the_object_once_wherever_it_arises),
        scratch_test(a_missing_inherited_segment_is_asked_for_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
