/* The judge of gaps, on trees that are drawn rather than listed, and the records that it goes by. */
#include "tests/unit/helpers.h"
#include "wal/objects/stamp.h"
#include "wal/timeline/gaps.h"

#define AT(segment) ((lsn)(segment)*MIB)

/* One character a segment, from 0: '#' is whole, 'x' has expired, and 'm' turns wal_level to minimal. */
static timeline_tree drawn(const char *picture)
{
    timeline_tree tree = {.segment_size = MIB};
    timeline *t = timeline_tree_add(&tree, 1);
    for (size_t i = 0; picture[i]; i++) {
        if (picture[i] == '#' || picture[i] == 'm')
            timeline_add_segment(t, AT(i), MIB);
        if (picture[i] == 'm')
            timeline_add_minimal(t, AT(i) + 80);
        if (picture[i] == 'x')
            wal_ranges_add(&tree.expired, (wal_range){1, AT(i), AT(i + 1)});
    }
    return tree;
}

/* The same picture back, with the first letter of each segment's verdict. It frees the tree. */
static void assert_verdicts(timeline_tree tree, lsn sends_from, const char *expected)
{
    const timeline *t = timeline_tree_find(&tree, 1);
    AUTO_GAPS gap_list gaps = {0};
    char picture[32] = "";
    memset(picture, '.', strlen(expected));
    gaps_of_timeline(&tree, t, false, sends_from ? &(live_server){&t->history, sends_from} : NULL, &gaps);
    VEC_EACH (gap, &gaps)
        for (lsn at = gap->range.begin; at < gap->range.end; at += MIB)
            picture[at / MIB] = (const char[]){[GAP_LOST] = 'l',
                                               [GAP_EXPIRED] = 'e',
                                               [GAP_IN_FLIGHT] = 'i',
                                               [GAP_ABANDONED] = 'a',
                                               [GAP_UNREPLAYABLE] = 'u'}[gap->kind];
    timeline_tree_free(&tree);
    assert_string_equal(picture, expected);
}

static timeline_tree stamped(const char *picture, hole_evidence evidence)
{
    timeline_tree tree = drawn(picture);
    evidence.hole = (wal_run){AT(strspn(picture, "#")), AT(strrchr(picture, ' ') + 1 - picture)};
    VEC_PUSH(&tree.timelines.items->evidence, evidence);
    return tree;
}

static timeline_tree succeeded(timeline_tree tree, lsn fork)
{
    history *h = &timeline_tree_add(&tree, 2)->history;
    h->items[0] = (history_span){1, 0, fork};
    VEC_PUSH(h, (history_span){2, fork, LSN_NEVER});
    return tree;
}

TEST(a_record_outranks_nearness)
{
    assert_verdicts(drawn("## #"), 0, "..i.");
    assert_verdicts(drawn("## ########"), 0, "..l........");
    assert_verdicts(stamped("## #", (hole_evidence){.whole_until = AT(3), true}), 0, "..l.");
    assert_verdicts(stamped("## #", (hole_evidence){.whole_until = AT(2), true}), 0, "..i.");
    assert_verdicts(stamped("## ########", (hole_evidence){.whole_until = AT(2), true}), 0, "..i........");
    assert_verdicts(stamped("## ########", (hole_evidence){.unarchived = true}), 0, "..a........");
    assert_verdicts(stamped("## #", (hole_evidence){.whole_until = AT(3), .unarchived = true}), 0, "..l.");
    assert_verdicts(stamped("## #", (hole_evidence){.whole_until = AT(3), .has_arrived = true}), 0, "..i.");
}

TEST(a_live_server_knows_what_it_will_still_send)
{
    assert_verdicts(drawn("###"), AT(3) + 5, "...");
    assert_verdicts(drawn("###"), AT(5), "...ll");
    assert_verdicts(drawn("#    #"), AT(3), ".llii.");
    assert_verdicts(drawn("## ########"), AT(2), "..i........");
}

TEST(only_what_an_expiry_recorded_has_expired)
{
    assert_verdicts(drawn("#xx #m######"), AT(12), ".eel.u......");
    assert_verdicts(drawn("# x#"), AT(4), ".le.");
}

TEST(a_failover_abandons_only_what_was_in_flight)
{
    hole_evidence in_flight = {.whole_until = AT(2), true}, lost = {.whole_until = AT(3), true};
    assert_verdicts(succeeded(stamped("## #", in_flight), AT(2)), 0, "..a.");
    assert_verdicts(succeeded(stamped("## #", lost), AT(2)), 0, "..l.");
    assert_verdicts(succeeded(stamped("## #", in_flight), AT(4)), 0, "..l.");
    assert_verdicts(succeeded(drawn("##"), AT(4) + 5), 0, "..ll");
}

TEST(recovery_stops_at_unreplayable_wal_unless_it_starts_after_it)
{
    timeline_tree tree = drawn("##m##");
    const history *h = &tree.timelines.items->history;
    wal_reach before = timeline_reach(&tree, h, 40), after = timeline_reach(&tree, h, AT(2) + 160);
    assert_true(before.gap && before.kind == GAP_UNREPLAYABLE && before.end == AT(2) + 80);
    assert_true(!after.gap && after.end == AT(5));
    timeline_tree_free(&tree);
}

TEST(a_stamp_reads_back_and_ends_as_the_first_release_expects)
{
    AUTO_BUF buf end = {0};
    wal_stamp read;
    stamp_append(&(wal_stamp){AT(7), true, 99, true, -5}, CODEC_LZ4, &end);
    assert_int_equal(end.length, STAMP_SIZE);
    assert_memory_equal(end.data + 40, "\x5C\x2A\x4D\x18\x10\0\0\0WALCTIME\x63\0\0\0\0\0\0\0", 24);
    assert_ok(stamp_parse(&end, &read));
    assert_true(read.whole_until == AT(7) && read.unarchived && read.finished == 99);
    assert_true(read.has_clock_offset && read.clock_offset == -5);

    assert_ok(stamp_parse(&(buf){end.data + 40, 24}, &read));
    assert_true(read.finished == 99 && read.whole_until == 0 && !read.has_clock_offset);
    end.data[18] ^= 1;
    assert_fails(ERR_CORRUPT, stamp_parse(&end, &read));
}

TEST(only_a_marks_key_is_a_mark)
{
    wal_mark mark;
    const char *others[] = {"", "000000010000000000000002.zst", "000000010000000000000002.00000028.backup",
                            "000000010000000000000002.0028.whole", "000000000000000000000002.00000000.whole"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(wal_mark_parse(others[i], &mark));
    assert_true(wal_mark_parse("000000010000000000000002.00000028.minimal", &mark));
    assert_true(mark.kind == MARK_MINIMAL && wal_mark_position(&mark, MIB) == AT(2) + 0x28);
    assert_true(wal_mark_parse("000000010000000000000002.00100000.whole", &mark));
    assert_true(wal_mark_position(&mark, MIB) == LSN_NEVER);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_record_outranks_nearness),
        cmocka_unit_test(a_live_server_knows_what_it_will_still_send),
        cmocka_unit_test(only_what_an_expiry_recorded_has_expired),
        cmocka_unit_test(a_failover_abandons_only_what_was_in_flight),
        cmocka_unit_test(recovery_stops_at_unreplayable_wal_unless_it_starts_after_it),
        cmocka_unit_test(a_stamp_reads_back_and_ends_as_the_first_release_expects),
        cmocka_unit_test(only_a_marks_key_is_a_mark),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
