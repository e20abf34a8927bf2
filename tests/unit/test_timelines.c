/* WAL names, timeline histories, and how far recovery reaches. */
#include "tests/unit/helpers.h"

#include "wal/timeline/timelines.h"

#define AT(segment) ((lsn)(segment)*MIB)

TEST(positions_survive_being_text)
{
    lsn position = 0;
    assert_ok(parse_lsn("16/b374D848", &position));
    assert_int_equal(position, UINT64_C(0x16B374D848));
    assert_string_equal(format_lsn(position).text, "16/B374D848");
    const char *bad[] = {"", "/", "1/", "/1", "1", "1/2/3", "123456789/0", "0/123456789", "0x1/0", "1/2 "};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_fails(ERR_INVALID, parse_lsn(bad[i], &position));
}

TEST(segment_names_wrap_at_4_gib_for_every_size)
{
    assert_string_equal(segment_name(2, 4 * GIB - 1, 64 * MIB).text, "00000002000000000000003F");
    assert_string_equal(segment_name(2, 4 * GIB, 64 * MIB).text, "000000020000000100000000");
    uint64_t seed = 1;
    wal_name name;
    for (uint32_t size = MIB; size <= GIB; size *= 2) {
        lsn position = draw(&seed, 4 * GIB) << 32 | draw(&seed, 4 * GIB);
        assert_true(wal_name_parse(segment_name(0xABC, position, size).text, &name));
        assert_int_equal(name.timeline, 0xABC);
        assert_int_equal(wal_name_start(&name, size), segment_start(position, size));
    }
    assert_true(wal_name_parse("000000010000000000000040", &name));
    assert_int_equal(wal_name_start(&name, 64 * MIB), LSN_NEVER);
}

TEST(only_what_postgresql_archives_is_a_name)
{
    wal_name name;
    assert_true(wal_name_parse("0000000A.history", &name) && name.kind == WAL_TIMELINE_HISTORY);
    assert_true(wal_name_parse("000000010000000000000002.partial", &name) && name.kind == WAL_PARTIAL);
    assert_true(wal_name_parse("000000010000000000000002.00000028.backup", &name) &&
                name.kind == WAL_BACKUP_HISTORY);
    const char *bad[] = {"",
                         "00000000.history",
                         "0000000a.history",
                         "00000001",
                         "000000000000000000000002",
                         "00000001000000000000002",
                         "000000010000000000000002.",
                         "000000010000000000000002.28.backup",
                         "000000010000000000000002.history",
                         "000000010000000000000002.ready"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(wal_name_parse(bad[i], &name));
}

static err *parse(timeline_id id, const char *text, history *out)
{
    return history_parse(id, &(buf){(char *)text, strlen(text)}, out);
}

TEST(a_history_gives_spans_and_the_owner_of_each_segment)
{
    AUTO_HISTORY history h = {0};
    assert_ok(parse(5, "# note\n1\t0/280000\tbefore 2026\r\n\n  3 0/500000", &h));
    assert_int_equal(h.count, 3);
    assert_true(history_find(&h, 3)->begin == 0x280000 && history_find(&h, 3)->end == AT(5));
    assert_true(history_find(&h, 5)->end == LSN_NEVER && !history_find(&h, 2));
    const timeline_id owners[] = {1, 1, 3, 3, 3, 5, 5};
    for (size_t i = 0; i < COUNT_OF(owners); i++)
        assert_int_equal(history_segment_owner(&h, AT(i), MIB), owners[i]);
}

TEST(a_fork_that_recovery_never_reached_takes_no_wal)
{
    AUTO_HISTORY history h = {0};
    assert_ok(parse(3, "1\t0/900000\n2\t0/400000\n", &h));
    assert_true(h.items[0].end == AT(4) && h.items[1].begin == AT(4) && h.items[1].end == AT(4));
}

TEST(a_damaged_history_is_refused)
{
    const char *bad[] = {"1", "x\t0/1", "0\t0/1", "3\t0/1", "2\t0/1\n1\t0/2", "1\t0/1\n1\t0/2", "1\t01"};
    history h;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_fails(ERR_CORRUPT, parse(3, bad[i], &h));
}

/* One character a segment, from 0: '#' is whole and 'p' partial. Timeline 2 is followed from segment 0. */
static wal_reach reach(const char *first, const char *second, const char *forks)
{
    timeline_tree tree = {.segment_size = MIB};
    for (timeline_id id = 1; id <= 2; id++) {
        timeline *t = timeline_tree_add(&tree, id);
        const char *picture = id == 1 ? first : second;
        for (size_t i = 0; picture[i]; i++) {
            if (picture[i] == '#')
                timeline_add_segment(t, AT(i), MIB);
            if (picture[i] == 'p')
                VEC_PUSH(&t->partials, AT(i));
        }
    }
    AUTO_HISTORY history h = {0};
    assert_ok(parse(2, forks, &h));
    wal_reach found = timeline_reach(&tree, &h, 40);
    timeline_tree_free(&tree);
    return found;
}

#define assert_reach(found, expected_end, expected_resumes, expected_gap)                                    \
    do {                                                                                                     \
        wal_reach found_ = (found);                                                                          \
        assert_int_equal(found_.end, expected_end);                                                          \
        assert_int_equal(found_.resumes, expected_resumes);                                                  \
        assert_int_equal(found_.gap, expected_gap);                                                          \
    } while (0)

TEST(a_hole_without_a_record_is_a_gap_only_beyond_the_window_of_uploads)
{
    assert_reach(reach("", "###", ""), AT(3), 0, false);
    assert_reach(reach("", "## #     #", ""), AT(2), AT(3), false);
    assert_reach(reach("", "## #      #", ""), AT(2), AT(3), true);
    assert_reach(reach("", "##p", ""), AT(2), 0, false);
}

TEST(recovery_follows_a_fork_and_never_passes_it_on_the_parent)
{
    const char *inside = "1\t0/280000", *boundary = "1\t0/200000";
    assert_reach(reach("##", "  ###", inside), AT(5), 0, false);
    assert_reach(reach("##############", "", inside), 0x280000, 0, false);
    assert_reach(reach("##p", "   #", inside), 0x280000, AT(3), false);
    assert_reach(reach("#####", "", boundary), AT(2), 0, false);
    assert_reach(reach("# #", "  #", inside), AT(1), AT(2), true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(positions_survive_being_text),
        cmocka_unit_test(segment_names_wrap_at_4_gib_for_every_size),
        cmocka_unit_test(only_what_postgresql_archives_is_a_name),
        cmocka_unit_test(a_history_gives_spans_and_the_owner_of_each_segment),
        cmocka_unit_test(a_fork_that_recovery_never_reached_takes_no_wal),
        cmocka_unit_test(a_damaged_history_is_refused),
        cmocka_unit_test(a_hole_without_a_record_is_a_gap_only_beyond_the_window_of_uploads),
        cmocka_unit_test(recovery_follows_a_fork_and_never_passes_it_on_the_parent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
