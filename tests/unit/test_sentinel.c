/* A backup's sentinel, ours and WAL-G's. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "backup/format/sentinel.h"

#define NAME "base_0000000300000001000000AB"

static const backup_info sample = {
    .start = 0xF0000001AB000028,
    .finish = 0xF0000001AB000101,
    .timeline = 3,
    .finish_timeline = 4,
    .start_time = 1700000000000001,
    .finish_time = 1700000001500000,
    .system_id = UINT64_MAX - 2,
    .server_version = 150004,
    .host = "db\"1",
    .data_directory = "/pg data",
    .size = 11,
    .stored_size = 7,
    .permanent = true,
    .index = {99, 0xFEDCBA9876543210},
    .from_standby = true,
    .damaged_pages = 2,
};

static err *decode(const char *name, const char *text, size_t length, backup_info *out)
{
    AUTO_BUF buf copy = {0};
    buf_append(&copy, text, length);
    *out = (backup_info){.name = str_copy(name)};
    return sentinel_decode(&copy, out);
}

static void assert_refused(err_kind kind, const char *name, const char *text, size_t length)
{
    backup_info backup;
    err *e = decode(name, text, length, &backup);
    assert_true(err_is(e, kind));
    err_free(e);
    backup_info_free(&backup);
}

static void every_field_reads_back(void **state)
{
    (void)state;
    AUTO_BUF buf text = {0};
    index_item tablespace = {16384, "/disk"};
    backup_info read;
    sentinel_encode(&sample, &(index_items){&tablespace, 1, 1}, &text);
    assert_non_null(strstr(text.data, "\"16384\":{\"loc\":\"/disk\",\"link\":\"pg_tblspc/16384\"}"));
    assert_non_null(strstr(text.data, "\"SystemIdentifier\":18446744073709551613,"));
    assert_null(decode(NAME, text.data, text.length, &read));
#define SAME(field) assert_int_equal(read.field, sample.field)
    SAME(start);
    SAME(finish);
    SAME(timeline);
    SAME(finish_timeline);
    SAME(start_time);
    SAME(finish_time);
    SAME(system_id);
    SAME(server_version);
    SAME(size);
    SAME(stored_size);
    SAME(permanent);
    SAME(index.size);
    SAME(index.hash);
    SAME(from_standby);
    SAME(damaged_pages);
    assert_true(read.has_index);
    assert_string_equal(read.host, sample.host);
    assert_string_equal(read.data_directory, sample.data_directory);
    backup_info_free(&read);
}

static void wal_gs_has_no_index(void **state)
{
    (void)state;
    const char *text = "{\"LSN\":40,\"FinishLSN\":312,\"PgVersion\":130000,\"Spec\":null,\"Unknown\":[1.5]}";
    backup_info read;
    assert_null(decode(NAME "_D_000000030000000100000001", text, strlen(text), &read));
    assert_true(!read.has_index && read.finish == 312 && read.finish_timeline == 3);
    backup_info_free(&read);
}

static void what_cannot_be_placed_is_refused(void **state)
{
    (void)state;
    const char *const texts[] = {"[]",
                                 "{\"LSN\":2}",
                                 "{\"LSN\":2,\"FinishLSN\":1}",
                                 "{\"LSN\":1,\"FinishLSN\":99999999999999}",
                                 "{\"LSN\":18446744073709551614,\"FinishLSN\":18446744073709551615}",
                                 "{\"LSN\":-1,\"FinishLSN\":1}",
                                 "{\"LSN\":1,\"FinishLSN\":2,\"StartTime\":\"noon\"}",
                                 "{\"LSN\":1,\"FinishLSN\":2,\"WalC\":{}}"};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_refused(ERR_CORRUPT, NAME, texts[i], strlen(texts[i]));
    AUTO_BUF buf text = {0};
    sentinel_encode(&sample, &(index_items){0}, &text);
    for (size_t length = 0; length < text.length; length++)
        assert_refused(ERR_CORRUPT, NAME, text.data, length);
    assert_refused(ERR_CORRUPT, "base_0001", text.data, text.length);
}

/* Taken for damage, it would be passed over in favour of an older backup. */
static void a_newer_format_is_not_damage(void **state)
{
    (void)state;
    const char *text = "{\"LSN\":1,\"FinishLSN\":2,\"WalC\":{\"Format\":999}}";
    assert_refused(ERR_INVALID, NAME, text, strlen(text));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_field_reads_back),
        cmocka_unit_test(wal_gs_has_no_index),
        cmocka_unit_test(what_cannot_be_placed_is_refused),
        cmocka_unit_test(a_newer_format_is_not_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
