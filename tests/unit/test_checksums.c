/* CRC-32C, stream hashes and the checksums of data pages. */
#include "tests/unit/helpers.h"

#include "base/crc32c.h"
#include "base/hash.h"
#include "postgres/page.h"

TEST(both_crc_paths_agree_at_any_length_alignment_and_split)
{
    assert_int_equal(crc32c(0, "123456789", 9), 0xE3069283);
    assert_int_equal(crc32c_portable(0, "123456789", 9), 0xE3069283);
    uint64_t seed = 1;
    AUTO_BUF buf noise = {0};
    append_noise(&noise, 5000, &seed);
    for (size_t length = 0; length < 4990; length++) {
        const char *at = noise.data + length % 9;
        size_t split = draw(&seed, length + 1);
        uint32_t whole = crc32c_portable(0, at, length);
        assert_int_equal(crc32c(crc32c_portable(0, at, split), at + split, length - split), whole);
        assert_int_equal(crc32c_portable(crc32c(0, at, split), at + split, length - split), whole);
    }
}

static digest digest_of(const buf *bytes, size_t split)
{
    hasher *h = hasher_new();
    hasher_add(h, bytes->data, split);
    hasher_add(h, bytes->data + split, bytes->length - split);
    return hasher_finish(h);
}

TEST(a_digest_depends_on_the_bytes_and_not_on_the_pieces)
{
    uint64_t seed = 2;
    AUTO_BUF buf noise = {0};
    append_noise(&noise, 5000, &seed);
    digest whole = digest_of(&noise, 0), split = digest_of(&noise, 1234);
    assert_memory_equal(&whole, &split, sizeof whole);
    noise.data[4999] ^= 1;
    assert_true(digest_of(&noise, 0).low != whole.low);
}

/* Byte i is i * 7 % 251. The expected checksums are those of pageinspect's page_checksum(). */
static void fill_page(uint8_t *page)
{
    for (size_t i = 0; i < PG_PAGE_SIZE; i++)
        page[i] = (uint8_t)(i * 7 % 251);
}

TEST(page_checksums_are_postgresqls)
{
    uint8_t page[PG_PAGE_SIZE];
    fill_page(page);
    assert_int_equal(page_checksum(page, 0), 44737);
    assert_int_equal(page_checksum(page, 131073), 44740);
    assert_int_equal(page_checksum_portable(page, 131073), 44740);
    assert_int_equal(page_lsn(page), UINT64_C(0x150E0700312A231C));
}

TEST(a_page_is_sound_with_its_checksum_in_its_place_or_all_zeros)
{
    uint8_t page[PG_PAGE_SIZE] = {0};
    assert_true(page_is_sound(page, 5));
    page[PG_PAGE_SIZE - 1] = 1;
    assert_false(page_is_sound(page, 5));

    fill_page(page);
    uint16_t checksum = page_checksum(page, 5);
    memcpy(page + 8, &checksum, sizeof checksum);
    assert_true(page_is_sound(page, 5));
    assert_false(page_is_sound(page, 6));
    for (size_t i = 0; i < PG_PAGE_SIZE; i += 3) {
        page[i] ^= 1U << i % 8;
        assert_false(page_is_sound(page, 5));
        page[i] ^= 1U << i % 8;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_crc_paths_agree_at_any_length_alignment_and_split),
        cmocka_unit_test(a_digest_depends_on_the_bytes_and_not_on_the_pieces),
        cmocka_unit_test(page_checksums_are_postgresqls),
        cmocka_unit_test(a_page_is_sound_with_its_checksum_in_its_place_or_all_zeros),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
