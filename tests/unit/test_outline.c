/* The start-up pack's choice and encoding, and the table of hot ranges. */
#include "tests/unit/helpers.h"

#include "backup/push/heat.h"
#include "backup/push/pack_choice.h"
#include "postgres/prewarm.h"

static const index_seal root = {1, 7};

static void make_pack(const buf *content, const startup_pack *base, startup_pack *out)
{
    startup_pack_begin(root, &out->bytes);
    startup_pack_add("file", (const uint8_t *)content->data, content->length, base, &out->bytes);
    assert_ok(startup_pack_decode(root, out));
}

TEST(a_pack_restores_a_file_that_grew_shrank_or_changed_since_its_base)
{
    uint64_t seed = 1;
    for (int round = 0; round < 200; round++) {
        AUTO_STARTUP_PACKS startup_packs packs = {0};
        AUTO_BUF buf content = {0};
        append_noise(&content, 1 + draw(&seed, 5) * HASHED_PAGE + draw(&seed, 3) * (HASHED_PAGE - 1) / 2,
                     &seed);
        make_pack(&content, NULL, &packs.base);
        if (draw(&seed, 2))
            buf_truncate(&content, 1 + draw(&seed, content.length));
        append_noise(&content, draw(&seed, 2) * draw(&seed, 2 * HASHED_PAGE), &seed);
        content.data[draw(&seed, content.length)] ^= (char)draw(&seed, 2);
        make_pack(&content, &packs.base, &packs.own);

        AUTO_FREE uint8_t *read = mem_alloc(content.length);
        assert_ok(startup_packs_read(&packs, packs.own.files.items, read));
        assert_memory_equal(read, content.data, content.length);
        size_t cost = startup_pack_cost("file", read, content.length, &packs.base);
        assert_in_range(packs.own.bytes.length, cost, cost + 64);
        if (cost < content.length) {
            memset(packs.base.bytes.data + (packs.base.files.items->pages - (uint8_t *)packs.base.bytes.data),
                   0, packs.base.files.items->size);
            assert_fails(ERR_CORRUPT, startup_packs_read(&packs, packs.own.files.items, read));
        }
    }
}

/* As in a stream, the urgent files come after many that fill the pack. */
TEST(late_urgent_files_displace_early_ones)
{
    index_item databases[] = {{1, "template1"}, {13000, "template0"}, {13001, "postgres"}};
    pack_choice choice = {MIB, &(index_items){databases, 3}};
    for (unsigned node = 20000; node < 40000; node++) {
        pack_choice_offer(&choice, label_of("base/16384/%u_fsm", node).text, 3 * HASHED_PAGE);
        assert_in_range(choice.files.count, 1, 2 * MIB / (3 * HASHED_PAGE));
    }
    const char *const offered[] = {"pg_xact/0FFF", "pg_xact/0001",    "base/13001/1259", "base/16384/1255",
                                   "PG_VERSION",   "base/13000/1259", "base/1/1259",     "base/16384/16385"};
    for (size_t i = 0; i < COUNT_OF(offered); i++)
        pack_choice_offer(&choice, offered[i], i == 0 ? 256 * KIB : 200 * KIB);
    pack_choice_settle(&choice);
    for (size_t i = 0; i < COUNT_OF(offered); i++)
        assert_int_equal(pack_choice_find(&choice, offered[i]) != NULL, i >= 1 && i <= 4);
    uint64_t total = 0;
    VEC_EACH (file, &choice.files)
        total += file->size;
    assert_in_range(total, 800 * KIB, MIB);
    pack_choice_free(&choice);
}

TEST(a_full_table_keeps_its_hottest_ranges)
{
    const uint64_t ranges = 5 * (uint64_t)MOST_HOT_RANGES;
    heat_table *t = heat_table_new();
    AUTO_HOT_RANGES hot_ranges hot = {0};
    heat_add(t, HEAT_BUFFERED, "gone", 0, 128);
    for (uint64_t range = 0; range < ranges; range++)
        heat_add(t, HEAT_CHANGED, "large", range * HOT_RANGE_PAGES, range % 1000 == 7 ? 100 : 1);
    heat_add(t, HEAT_BUFFERED, "short", 130, 90);
    heat_name_file(t, "large", ranges * MIB);
    heat_name_file(t, "short", MIB + 3 * HASHED_PAGE);
    heat_take_ranges(t, &hot);
    heat_table_free(t);
    assert_int_equal(hot.count, MOST_HOT_RANGES - 1);
    assert_string_equal(hot.items[0].path, "short");
    assert_true(hot.items[0].first_page == 128 && hot.items[0].pages == 3);
    for (size_t i = 0; i * 1000 + 7 < ranges; i++)
        assert_int_equal(hot.items[1 + i].first_page, (i * 1000 + 7) * HOT_RANGE_PAGES);
}

static void add_path(void *paths, const prewarm_page *page)
{
    AUTO_FREE char *path = prewarm_page_path(page, "PG_18", 1000);
    buf_printf(paths, "%s:%u ", path, page->block);
}

TEST(prewarm_lines_name_pages_wherever_they_are_cut)
{
    const char *text =
        "<<9>>\n0,1664,1262,0,0\n5,1663,16384,2,1\n5,16400,16401,0,2500\n"
        "5,1663,1,4,0\n5,1663,1,0\n5,1663,1,0,0,0\n5,1663,,0,0\n5,1663,1,0,4294967296\n5,1663,1,0,1";
    for (size_t cut = 0; cut <= strlen(text); cut++) {
        AUTO_BUF buf paths = {0};
        prewarm_reader reader = {add_path, &paths};
        prewarm_read(&reader, (const uint8_t *)text, cut);
        prewarm_read(&reader, (const uint8_t *)text + cut, strlen(text) - cut);
        assert_string_equal(paths.data,
                            "global/1262:0 base/5/16384_vm:1 pg_tblspc/16400/PG_18/5/16401.2:2500 ");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pack_restores_a_file_that_grew_shrank_or_changed_since_its_base),
        cmocka_unit_test(late_urgent_files_displace_early_ones),
        cmocka_unit_test(a_full_table_keeps_its_hottest_ranges),
        cmocka_unit_test(prewarm_lines_name_pages_wherever_they_are_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
