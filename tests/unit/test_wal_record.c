/* The insides of WAL records, in the layouts that differ by version or that real workloads seldom write. */
#include "tests/unit/helpers.h"

#include "postgres/wal_record.h"

enum { PG13 = 0xD106, PG15 = 0xD110, PG18 = 0xD118, PG19 = 0xD122 };
enum { XLOG = 0, XACT = 1, DBASE = 4, TBLSPC = 5, STANDBY = 8, HEAP = 10 };

#define YEAR_2000 (INT64_C(946684800) * MICROS_PER_SECOND)
#define PUT_WORDS(out, ...) buf_append(out, (uint32_t[]){__VA_ARGS__}, sizeof((uint32_t[]){__VA_ARGS__}))

static wal_record record_of(uint16_t magic, uint8_t manager, uint8_t info, const buf *body)
{
    return (wal_record){.magic = magic,
                        .xid = 700,
                        .resource_manager = manager,
                        .info = info,
                        .body = (const uint8_t *)body->data,
                        .body_length = (uint32_t)body->length,
                        .body_kept = body->length};
}

/* After a replication origin and a top-level xid, which any record may carry. */
static void begin_main_data(buf *body)
{
    body->length = 0;
    buf_append(body, "\xFD\x01\x00\xFC\x01\x02\x03\x04\xFE\x00\x00\x00\x00", 13);
}

static void put_prepared_commit(buf *body, uint16_t magic)
{
    begin_main_data(body);
    wire_put(body, 42, 8);
    PUT_WORDS(body, 0x1F | (magic >= PG15 ? 0x100 : 0), 5, 1663);
    PUT_WORDS(body, 2, 801, 802);
    PUT_WORDS(body, 1, 1663, 5, 16400);
    if (magic >= PG15)
        PUT_WORDS(body, 1, 2, 5, 16400);
    if (magic >= PG18)
        PUT_WORDS(body, 0);
    PUT_WORDS(body, 1, 9, 9, 9, 9);
    PUT_WORDS(body, 800);
}

TEST(a_prepared_commit_names_its_own_xid_in_every_version)
{
    const uint16_t versions[] = {PG13, PG15, PG18};
    AUTO_BUF buf body = {0};
    for (size_t i = 0; i < COUNT_OF(versions); i++) {
        put_prepared_commit(&body, versions[i]);
        wal_record record = record_of(versions[i], XACT, 0xB0, &body);
        transaction_end ended;
        assert_true(wal_record_transaction_end(&record, &ended));
        assert_true(ended.committed && ended.xid == 800 && ended.time == YEAR_2000 + 42);
        assert_int_equal(ended.subtransactions.left, 8);
        assert_int_equal(wire_get(&ended.subtransactions, 4), 801);
        assert_int_equal(ended.dropped.left, sizeof(relation_id));
        assert_int_equal(load_u32(ended.dropped.at + 8), 16400);
    }
}

TEST(a_commit_that_is_cut_short_gives_its_time_and_no_list_beyond_its_end)
{
    AUTO_BUF buf body = {0};
    put_prepared_commit(&body, PG18);
    wal_record record = record_of(PG18, XACT, 0xB0, &body);
    for (record.body_kept = 0; record.body_kept < body.length; record.body_kept++) {
        transaction_end ended;
        assert_int_equal(wal_record_transaction_end(&record, &ended), record.body_kept >= 21);
        if (record.body_kept < 21)
            continue;
        assert_true(ended.time == YEAR_2000 + 42);
        assert_int_equal(ended.subtransactions.left, record.body_kept >= 45 ? 8 : 0);
        assert_int_equal(ended.dropped.left, record.body_kept >= 61 ? 12 : 0);
    }
}

TEST(an_abort_ends_a_transaction_and_a_prepare_does_not)
{
    AUTO_BUF buf body = {0};
    begin_main_data(&body);
    wire_put(&body, 42, 8);
    transaction_end ended;
    wal_record aborted = record_of(PG18, XACT, 0x20, &body), prepared = record_of(PG18, XACT, 0x10, &body);
    assert_true(wal_record_transaction_end(&aborted, &ended));
    assert_true(!ended.committed && ended.xid == 700 && ended.dropped.left == 0);
    assert_false(wal_record_transaction_end(&prepared, &ended));
}

TEST(a_row_change_is_found_behind_any_page_image)
{
    const struct {
        uint16_t magic;
        uint8_t image;
        bool has_hole_length;
    } cases[] = {{PG13, 0x03, true}, {PG13, 0x05, false}, {PG15, 0x03, false},
                 {PG15, 0x05, true}, {PG18, 0x11, true},  {PG18, 0x10, false}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_BUF buf body = {0};
        buf_append(&body, "\x00\x10\x00\x00\x00\x10\x20\x00", 8);
        wire_put(&body, cases[i].image, 1);
        wire_put(&body, 99, cases[i].has_hole_length ? 2 : 0);
        PUT_WORDS(&body, 1663, 5, 16400, 12);
        /* An update that also initialises its page. */
        wal_record record = record_of(cases[i].magic, HEAP, 0xA0, &body);
        row_change change;
        relation_id relation;
        assert_true(wal_record_row_change(&record, &change, &relation));
        assert_true(change == ROW_UPDATE && relation.database == 5 && relation.node == 16400);
        record.body_kept--;
        assert_false(wal_record_row_change(&record, &change, &relation));
    }
}

TEST(creating_a_database_in_15_has_the_number_of_dropping_one_in_13)
{
    AUTO_BUF buf body = {0};
    begin_main_data(&body);
    PUT_WORDS(&body, 16500, 1, 1663);
    uint32_t database = 0;
    wal_record old = record_of(PG13, DBASE, 0x10, &body), created = record_of(PG15, DBASE, 0x10, &body),
               dropped = record_of(PG15, DBASE, 0x20, &body);
    assert_false(wal_record_drops_database(&created, &database));
    assert_true(wal_record_drops_database(&old, &database) && wal_record_drops_database(&dropped, &database));
    assert_int_equal(database, 16500);
}

TEST(names_and_paths_never_run_past_the_record)
{
    AUTO_BUF buf body = {0};
    begin_main_data(&body);
    wire_put(&body, 42, 8);
    memset(buf_extend(&body, RESTORE_POINT_NAME_SIZE), 'x', RESTORE_POINT_NAME_SIZE);
    wal_record point = record_of(PG18, XLOG, 0x70, &body), tablespace = record_of(PG18, TBLSPC, 0, &body);
    char name[RESTORE_POINT_NAME_SIZE];
    instant time = 0;
    uint32_t oid = 0;
    const char *location = NULL;
    assert_true(wal_record_restore_point(&point, &time, name));
    assert_int_equal(strlen(name), RESTORE_POINT_NAME_SIZE - 1);
    assert_false(wal_record_creates_tablespace(&tablespace, &oid, &location));
    point.body_kept--;
    assert_false(wal_record_restore_point(&point, &time, name));
}

TEST(a_checkpoint_has_seconds_since_1970_and_a_switch_skips_its_segments_rest)
{
    AUTO_BUF buf body = {0};
    begin_main_data(&body);
    memset(buf_extend(&body, 64), 0xEE, 64);
    wire_put(&body, 1800000000, 8);
    wire_put(&body, 1900000000, 8);
    wal_record checkpoint = record_of(PG18, XLOG, 0x10, &body), next = record_of(PG18, XLOG, 0x40, &body);
    checkpoint.end = next.end = MIB + 64;
    instant time = 0;
    assert_true(wal_record_time(&checkpoint, &time) && time == 1800000000 * MICROS_PER_SECOND);
    checkpoint.magic = PG19;
    assert_true(wal_record_time(&checkpoint, &time) && time == 1900000000 * MICROS_PER_SECOND);
    assert_false(wal_record_time(&next, &time));
    assert_int_equal(wal_record_next(&checkpoint, MIB), MIB + 64);
    assert_int_equal(wal_record_next(&next, MIB), 2 * MIB);
}

TEST(xids_compare_across_a_wraparound)
{
    AUTO_BUF buf body = {0};
    begin_main_data(&body);
    PUT_WORDS(&body, 1, 0, 0, 10, UINT32_MAX - 5);
    wal_record record = record_of(PG18, STANDBY, 0x10, &body);
    uint32_t next = 0, oldest = 0;
    assert_true(wal_record_running_transactions(&record, &next, &oldest));
    assert_int_equal(next, 10);
    assert_true(xid_precedes(oldest, next) && !xid_precedes(next, oldest) && !xid_precedes(next, next));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prepared_commit_names_its_own_xid_in_every_version),
        cmocka_unit_test(a_commit_that_is_cut_short_gives_its_time_and_no_list_beyond_its_end),
        cmocka_unit_test(an_abort_ends_a_transaction_and_a_prepare_does_not),
        cmocka_unit_test(a_row_change_is_found_behind_any_page_image),
        cmocka_unit_test(creating_a_database_in_15_has_the_number_of_dropping_one_in_13),
        cmocka_unit_test(names_and_paths_never_run_past_the_record),
        cmocka_unit_test(a_checkpoint_has_seconds_since_1970_and_a_switch_skips_its_segments_rest),
        cmocka_unit_test(xids_compare_across_a_wraparound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
