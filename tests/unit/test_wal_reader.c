/* The WAL reader, against synthetic WAL that arrives in pieces of any size. */
#include "tests/unit/helpers.h"

#include "base/crc32c.h"
#include "base/wire.h"
#include "postgres/wal_reader.h"

#define PAGE (8 * KIB)
#define SEGMENT MIB
#define HEADER 24
#define KEEP 100
/* The second segment starts a new 4 GiB. */
#define ORIGIN (4 * GIB - SEGMENT)

typedef struct {
    lsn start, end;
    uint32_t body_length, opening_crc;
} entry;
typedef VEC(entry) entries;

typedef struct {
    buf bytes;
    entries records;
    uint64_t seed;
    uint16_t magic; /* 0 for that of PostgreSQL 18 */
} synthetic;

static void synthetic_free(synthetic *wal)
{
    buf_free(&wal->bytes);
    VEC_FREE(&wal->records);
}
#define AUTO_SYNTHETIC __attribute__((cleanup(synthetic_free)))

static void pad_to(synthetic *wal, size_t unit)
{
    size_t length = round_up(wal->bytes.length, unit) - wal->bytes.length;
    memset(buf_extend(&wal->bytes, length), 0, length);
}

static void open_page(synthetic *wal, unsigned flags, size_t continued)
{
    buf *out = &wal->bytes;
    lsn address = ORIGIN + out->length;
    bool first = address % SEGMENT == 0;
    wire_put(out, wal->magic ? wal->magic : 0xD118, 2);
    wire_put(out, flags | (first ? WAL_PAGE_LONG_HEADER : 0), 2);
    wire_put(out, 1, 4);
    wire_put(out, address, 8);
    wire_put(out, continued, 8);
    if (first) {
        wire_put(out, 42, 8);
        wire_put(out, SEGMENT, 4);
        wire_put(out, PAGE, 4);
    }
}

static void add_record(synthetic *wal, size_t body_length, uint8_t info, uint8_t manager)
{
    AUTO_BUF buf body = {0};
    AUTO_BUF buf record = {0};
    append_noise(&body, body_length, &wal->seed);
    wire_put(&record, HEADER + body_length, 8);
    wire_put(&record, wal->records.count ? VEC_LAST(&wal->records)->start : 0, 8);
    wire_put(&record, info | manager << 8, 4);
    wire_put(&record, crc32c(crc32c(0, body.data, body_length), record.data, record.length), 4);
    buf_append(&record, body.data, body_length);

    if (wal->bytes.length % PAGE == 0)
        open_page(wal, 0, 0);
    lsn start = ORIGIN + wal->bytes.length;
    for (size_t done = 0, piece = 0; done < record.length; done += piece) {
        if (wal->bytes.length % PAGE == 0)
            open_page(wal, WAL_PAGE_CONTINUES, record.length - done);
        piece = MIN(record.length - done, PAGE - wal->bytes.length % PAGE);
        buf_append(&wal->bytes, record.data + done, piece);
    }
    pad_to(wal, 8);
    VEC_PUSH(&wal->records, (entry){start, ORIGIN + wal->bytes.length, body_length,
                                    crc32c(0, body.data, MIN(body_length, KEEP))});
}

static void add_data(synthetic *wal, size_t body_length)
{
    add_record(wal, body_length, 0x40, 10);
}

static void add_switch(synthetic *wal)
{
    add_record(wal, 0, 0x40, 0);
    pad_to(wal, SEGMENT);
}

static void add_data_until(synthetic *wal, size_t offset)
{
    while (wal->bytes.length < offset)
        add_data(wal, draw(&wal->seed, draw(&wal->seed, 10) ? 200 : 3 * PAGE));
}

/* Leaves exactly `room` bytes of the first segment. */
static void fill_first_segment(synthetic *wal, size_t room)
{
    add_data_until(wal, SEGMENT - 5 * PAGE);
    while (wal->bytes.length <= SEGMENT - PAGE)
        add_data(wal, 100);
    add_data(wal, SEGMENT - room - wal->bytes.length - HEADER);
}

static err *note(void *seen, const wal_record *record)
{
    assert_true(record->body_kept >= MIN(record->body_length, KEEP));
    VEC_PUSH((entries *)seen, (entry){record->start, record->end, record->body_length,
                                      crc32c(0, record->body, MIN(record->body_length, KEEP))});
    return NULL;
}

/* Reads from `offset` on, and checks that the records seen are the written ones that end by the extent. */
static wal_extent read_from(synthetic *wal, size_t offset)
{
    entries seen = {0};
    wal_reader *r = wal_reader_new(&(wal_visitor){note, &seen, KEEP});
    buf rest = {wal->bytes.data + offset, wal->bytes.length - offset};
    size_t largest = (size_t)32 << draw(&wal->seed, 12);
    assert_ok(feed_in_pieces(wal_reader_sink(r), &rest, largest, &wal->seed));
    wal_extent extent = wal_reader_extent(r);
    size_t matched = 0;
    VEC_EACH (written, &wal->records) {
        if (written->start < ORIGIN + offset || written->end > extent.sound_until)
            continue;
        assert_true(matched < seen.count);
        assert_memory_equal(&seen.items[matched++], written, sizeof *written);
    }
    assert_int_equal(matched, seen.count);
    VEC_FREE(&seen);
    wal_reader_free(r);
    return extent;
}

static void assert_reads_from_every_segment(synthetic *wal)
{
    for (size_t offset = 0; offset < wal->bytes.length; offset += SEGMENT) {
        wal_extent extent = read_from(wal, offset);
        assert_null(extent.stopped);
        assert_int_equal(extent.sound_until, VEC_LAST(&wal->records)->end);
    }
}

TEST(records_span_pages_and_segments)
{
    for (uint64_t seed = 0; seed < 4; seed++) {
        AUTO_SYNTHETIC synthetic wal = {.seed = seed};
        add_data_until(&wal, SEGMENT + draw(&wal.seed, SEGMENT / 2));
        add_data(&wal, seed % 2 * 2 * SEGMENT);
        add_switch(&wal);
        add_data_until(&wal, wal.bytes.length + PAGE);
        add_switch(&wal);
        assert_reads_from_every_segment(&wal);
    }
}

TEST(a_record_or_switch_may_start_in_the_last_bytes_of_a_segment)
{
    for (size_t room = 0; room <= 32; room += 8) {
        for (int switching = 0; switching < 2; switching++) {
            AUTO_SYNTHETIC synthetic wal = {.seed = room};
            fill_first_segment(&wal, room);
            if (switching)
                add_switch(&wal);
            add_data(&wal, 3);
            add_switch(&wal);
            assert_reads_from_every_segment(&wal);
        }
    }
}

TEST(a_record_torn_by_a_crash_is_dropped_only_where_the_page_says_so)
{
    /* Before 19, flag 4 only says that page images may be removed. */
    static const struct {
        uint16_t magic, flags;
        bool says_so;
    } cases[] = {{0xD106, 8, true},  {0xD118, 0}, {0xD118, 4},       {0xD118, 8, true},
                 {0xD118, 12, true}, {0xD122, 0}, {0xD122, 4, true}, {0xD122, 8}};
    for (size_t room = 8; room <= 40; room += 16) {
        for (size_t i = 0; i < COUNT_OF(cases); i++) {
            AUTO_SYNTHETIC synthetic wal = {.seed = room, .magic = cases[i].magic};
            fill_first_segment(&wal, room);
            add_data(&wal, 500);
            wal.records.count--;
            buf_truncate(&wal.bytes, SEGMENT);
            open_page(&wal, cases[i].flags, 0);
            add_data(&wal, 20);
            add_switch(&wal);
            if (cases[i].says_so)
                assert_reads_from_every_segment(&wal);
            else
                assert_int_equal(read_from(&wal, 0).sound_until, ORIGIN + SEGMENT - room);
        }
    }
}

TEST(zeros_from_anywhere_stop_it_at_the_last_whole_record)
{
    AUTO_SYNTHETIC synthetic wal = {.seed = 5};
    add_data_until(&wal, 8 * PAGE);
    size_t end = wal.bytes.length;
    add_switch(&wal);
    for (; end > 2000; end -= 1 + draw(&wal.seed, 1500)) {
        memset(wal.bytes.data + end, 0, SEGMENT - end);
        wal_extent extent = read_from(&wal, 0);
        assert_non_null(extent.stopped);
        VEC_EACH (record, &wal.records)
            assert_true(record->end > ORIGIN + end || record->end <= extent.sound_until);
    }
}

/* Whether the server, too, ignores this bit. A flipped timeline shows only on the page after. */
static bool is_meaningless(const synthetic *wal, size_t offset, unsigned bit)
{
    size_t in_page = offset % PAGE;
    if (in_page < HEADER)
        return in_page >= 20 || (in_page == 2 && (bit == 2 || bit == 3)) ||
               (in_page >= 4 && in_page < 8 && offset + PAGE > VEC_LAST(&wal->records)->end - ORIGIN);
    VEC_EACH (record, &wal->records)
        if (ORIGIN + offset < record->end)
            return record->end - ORIGIN - offset <= (8 - record->body_length % 8) % 8;
    return true;
}

TEST(any_flipped_bit_stops_it)
{
    AUTO_SYNTHETIC synthetic wal = {.seed = 6};
    for (size_t i = 0; i < 40; i++)
        add_data(&wal, i % 10 == 9 ? 5000 : draw(&wal.seed, 40));
    add_record(&wal, 0, 0x40, 0);
    size_t end = wal.bytes.length;
    pad_to(&wal, 8 * PAGE);
    for (size_t offset = SEGMENT_HEADER_SIZE; offset < end; offset++) {
        bool in_header = offset % PAGE < HEADER;
        for (unsigned bit = in_header ? 0 : offset % 8; bit < 8; bit += in_header ? 1 : 8) {
            wal.bytes.data[offset] ^= (char)(1 << bit);
            if (!is_meaningless(&wal, offset, bit) && !read_from(&wal, 0).stopped)
                fail_msg("bit %u of byte %zu went unnoticed", bit, offset);
            wal.bytes.data[offset] ^= (char)(1 << bit);
        }
    }
}

TEST(a_sound_record_from_another_history_stops_it)
{
    AUTO_SYNTHETIC synthetic wal = {.seed = 7};
    add_data(&wal, 10);
    add_switch(&wal);
    lsn end = VEC_LAST(&wal.records)->end;
    VEC_LAST(&wal.records)->start += 8;
    add_switch(&wal);
    wal.records.items[1].start -= 8;
    wal_extent extent = read_from(&wal, 0);
    assert_string_equal(extent.stopped, "a record does not follow the one before it");
    assert_in_range(extent.sound_until, end, ORIGIN + SEGMENT + SEGMENT_HEADER_SIZE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_span_pages_and_segments),
        cmocka_unit_test(a_record_or_switch_may_start_in_the_last_bytes_of_a_segment),
        cmocka_unit_test(a_record_torn_by_a_crash_is_dropped_only_where_the_page_says_so),
        cmocka_unit_test(zeros_from_anywhere_stop_it_at_the_last_whole_record),
        cmocka_unit_test(any_flipped_bit_stops_it),
        cmocka_unit_test(a_sound_record_from_another_history_stops_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
