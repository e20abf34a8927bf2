/* However tails overlap, what is read is exactly the bytes before their first hole. */
#include "tests/unit/helpers.h"

#include "wal/objects/tail_assembly.h"

#define SIZE ((uint32_t)MIB)
/* The segment ends where the upper half of the LSN changes. */
#define START (4 * GIB - SIZE)
#define CELLS 64
#define CELL (SIZE / CELLS)

static void add_tail(archive *a, timeline_id timeline, lsn begin, size_t length, const char *wal)
{
    tail_object tail = {timeline, begin, begin + length};
    AUTO_BUF buf packed = {0};
    assert_ok(tail_pack(a, &tail, wal, NULL, &packed));
    assert_ok(tail_store(a, &tail, &packed));
}

static void check_from(archive *a, timeline_id timeline, size_t first, const bool *covered, const buf *wal)
{
    size_t last = first;
    while (last < CELLS && covered[last])
        last++;
    AUTO_BUF buf read = {0};
    AUTO_BUF buf expected = {0};
    tail_span span = {timeline, START + first * CELL, START + first * CELL + 1, SIZE};
    err *e = tails_assemble(a, &span, NULL, collector_sink(&(collector){&read, SIZE}));
    if (last == first) {
        assert_fails(ERR_NOT_FOUND, e);
        assert_int_equal(read.length, 0);
        return;
    }
    assert_ok(e);
    buf_append(&expected, wal->data + first * CELL, (last - first) * CELL);
    assert_ok(sink_write_zeros(collector_sink(&(collector){&expected, SIZE}), (CELLS - last) * CELL));
    assert_int_equal(read.length, expected.length);
    assert_memory_equal(read.data, expected.data, read.length);
}

TEST(random_tails_give_their_contiguous_start)
{
    archive_config config = {.store.location = *state, .compression_level = 1};
    archive *a = NULL;
    AUTO_BUF buf wal = {0};
    uint64_t seed = 1;
    assert_ok(archive_open(&config, &a));
    for (size_t cell = 0; cell < CELLS; cell++)
        memset(buf_extend(&wal, CELL), (int)cell + 1, CELL);
    for (timeline_id timeline = 1; timeline <= 8; timeline++) {
        bool covered[CELLS] = {0};
        add_tail(a, timeline, START - CELL, CELL, wal.data);
        add_tail(a, timeline, START + SIZE, CELL, wal.data);
        for (timeline_id count = 0; count < 3 * timeline; count++) {
            size_t first = draw(&seed, 8) ? draw(&seed, CELLS) : 0, length = 1 + draw(&seed, 24);
            length = MIN(length, CELLS - first);
            add_tail(a, timeline, START + first * CELL, length * CELL, wal.data + first * CELL);
            memset(covered + first, true, length);
        }
        for (size_t first = 0; first < CELLS; first += 9)
            check_from(a, timeline, first, covered, &wal);
    }
    archive_close(a);
}

TEST(only_a_tails_own_spelling_is_a_tail)
{
    static const char *const others[] = {"",
                                         "00000001-00000000-01000028-00000028-0000000a.zst",
                                         "00000001-00000000-01000028-00000028-0000000A.zst.old",
                                         "00000001-00000000-01000028-00000000-0000000A.zst",
                                         "00000001-00000000-00000008-00000028-0000000A.zst",
                                         "00000001-00000001-00000000-01000001-0000000A.zst",
                                         "00000000-00000000-01000028-00000028-0000000A.zst"};
    tail_object tail;
    assert_true(tail_parse_name("00000002-00000001-01000028-00000020-0000000A.zst", &tail));
    assert_int_equal(tail.timeline, 2);
    assert_int_equal(tail.begin, 0x101000008);
    assert_int_equal(tail.end, 0x101000028);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(tail_parse_name(others[i], &tail));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(random_tails_give_their_contiguous_start),
        cmocka_unit_test(only_a_tails_own_spelling_is_a_tail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
